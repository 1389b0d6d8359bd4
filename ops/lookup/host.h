// What the family's host files share.

#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <tuple>

#include "ops/common/torch/checks.h"
#include "ops/lookup/kernels.h"

namespace sceneops::lookup_ops {

// Checks a pyramid's `size`, {H, W} or for stereo {W}, and its levels. Returns its places.
c10::SymInt count_places(const ArgumentChecker& check, c10::SymIntArrayRef size, int64_t levels);

// For a size that has been checked.
Levels levels_of(c10::SymIntArrayRef size, int64_t levels);

// What a dot product of so many channels is multiplied by.
double scale_for(const c10::SymInt& channels);

// Fills the (B, H, W, S) `pyramid` from `first` and a feature_pyramid().
void write_scores(const at::Tensor& first, const at::Tensor& features, const at::Tensor& pyramid);

// The arguments of either lookup. Without `first`, `table` is a correlation pyramid, and otherwise
// a feature pyramid.
struct Query {
  at::Tensor first;
  at::Tensor table;
  at::Tensor coords;
  c10::SymIntArrayRef size;
  int64_t levels;
  int64_t radius;
  bool is_flow = false;

  // Returns the result's shape.
  c10::SymDimVector check_shapes(const ArgumentChecker& check) const;

  // Fills a contiguous result, or with `is_nhwc` a channels-last one that may have more channels.
  void look_up_into(const at::Tensor& result, bool is_nhwc, Slope slope = Slope::kNone) const;
};

// Holds a query's tensors as the kernels need them, with any features in `type`.
struct Operands {
  Operands(const Query& query, at::ScalarType type);

  at::Tensor first;
  at::Tensor table;
  at::Tensor coords;
  Lookup params{};
};

// The backward operators.

at::Tensor feature_pyramid_backward(const at::Tensor& grad, c10::SymIntArrayRef size,
                                    int64_t levels);

// Returns the gradients of `first`, `table` and `coords`. Those that are not wanted are empty.
std::tuple<at::Tensor, at::Tensor, at::Tensor> lookup_backward(
    const at::Tensor& grad, const std::optional<at::Tensor>& first, const at::Tensor& table,
    const at::Tensor& coords, c10::SymIntArrayRef size, int64_t levels, int64_t radius,
    std::array<bool, 3> output_mask);

}  // namespace sceneops::lookup_ops
