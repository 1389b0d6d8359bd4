// The layers that sceneops.export.optimize puts into a model. Neither has a derivative or
// synchronises. Both give a channels-last (N, C, H, W) map, whatever the strides of their inputs.

#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string_view>

#include "../common/export.h"

namespace sceneops {

// Concatenates maps of any floating dtypes along their channels, in `dtype`, and adds channels of
// zeros up to a multiple of `multiple`. The first bias.size(0) channels get `bias` and then a leaky
// ReLU.
//
// `upscales`, if given, has a factor s for each map. Each pixel of that map then holds s by s
// pixels of the result, with its channels in the order row, column, channel.
SCENEOPS_API at::Tensor _join_channels(at::TensorList maps, at::ScalarType dtype,
                                       int64_t multiple = 1,
                                       const std::optional<at::Tensor>& bias = std::nullopt,
                                       double negative_slope = 1,
                                       at::OptionalIntArrayRef upscales = std::nullopt);

// A convolution in the dtype of `weight`, with all that follows it in one pass. In order:
//
//   1. The input, maps[0], has `in_channels`. It is cast and given zero channels to match `weight`.
//   2. It is convolved. The convolution is transposed if `output_padding` is given.
//   3. The product is unfolded by `upscale`, as in _join_channels, and cut to `out_channels`.
//   4. `bias` and `residual` are added. The residual broadcasts, or with `resize_residual` takes
//      the product's height and width by nearest-neighbour sampling.
//   5. The `activation` follows: leaky_relu, relu6, silu or hardswish. Only the first takes a
//      slope, and a square `max_pool` of [size, stride, padding] after it.
//   6. The result is joined with the other `maps`, in `dtype` or else that of `weight`.
//
// Like torch's convolution it also takes one (C, H, W) image, if that is the only map.
SCENEOPS_API at::Tensor _fused_conv2d(
    at::TensorList maps, const at::Tensor& weight, const std::optional<at::Tensor>& bias,
    int64_t in_channels, int64_t out_channels, at::IntArrayRef stride, at::IntArrayRef padding,
    at::IntArrayRef dilation, int64_t groups = 1, double negative_slope = 1,
    const std::optional<at::Tensor>& residual = std::nullopt, bool resize_residual = false,
    int64_t multiple = 1, std::optional<at::ScalarType> dtype = std::nullopt,
    at::OptionalIntArrayRef max_pool = std::nullopt,
    at::OptionalIntArrayRef output_padding = std::nullopt, int64_t upscale = 1,
    std::string_view activation = "leaky_relu");

}  // namespace sceneops
