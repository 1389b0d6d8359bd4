// The host side of the join kernel, which both operators end with.

#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <string_view>
#include <vector>

#include "ops/common/torch/checks.h"
#include "ops/convolution/kernels.h"

namespace sceneops::convolution_ops {

// The kernels index a row of pixels, and the rows of an image, with an int.
constexpr int64_t kMostRowElements = 1 << 30;
constexpr int64_t kMostUpscale = 1 << 10;

// The first `channels` of a map that is unfolded by `upscale`.
struct Piece {
  at::Tensor map;
  int64_t channels;
  int64_t upscale = 1;
};

// For the first `channels` of the result. The residual has that many, and is resized to fit.
struct Finish {
  int64_t channels = 0;
  at::Tensor bias;
  at::Tensor residual;
  double negative_slope = 1;
  Activation activation = Activation::kLeakyRelu;
};

// (N, C, H, W) sizes.
using MapSizes = std::array<c10::SymInt, 4>;

void check_map(const ArgumentChecker& check, std::string_view argument, const at::Tensor& map,
               std::string_view other_name, const at::Tensor& other);

void check_options(const ArgumentChecker& check, at::ScalarType dtype, int64_t multiple);

void check_row_size(const ArgumentChecker& check, std::string_view argument, const MapSizes& sizes);

// Fills `output`, which is dense and channels-last, and may itself be the only piece.
void join_into(const at::Tensor& output, std::vector<Piece> pieces, Finish finish = {});

}  // namespace sceneops::convolution_ops
