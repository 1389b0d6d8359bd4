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
// `upscales` is empty, or has a factor s for each map. Each pixel of that map then holds s by s
// pixels of the result, with its channels in the order row, column, channel.
SCENEOPS_API at::Tensor _join_channels(at::TensorList maps, at::ScalarType dtype,
                                       int64_t multiple = 1,
                                       const std::optional<at::Tensor>& bias = std::nullopt,
                                       double negative_slope = 1, at::IntArrayRef upscales = {});

// A convolution in the dtype of `weight`, with all that follows it in one pass. In order:
//
//   1. `input`, which has `in_channels`, is cast and given zero channels to match `weight`.
//   2. It is convolved. The convolution is transposed if `output_padding` is not empty.
//   3. The product is unfolded by `upscale`, as in _join_channels, and cut to `out_channels`.
//   4. `bias` and `residual` are added. The residual broadcasts, or with `resize_residual` takes
//      the product's height and width by nearest-neighbour sampling.
//   5. The `activation` follows: leaky_relu, relu6, silu or hardswish. Only the first takes a
//   slope,
//      and a square `max_pool` of [size, stride, padding] after it.
//   6. The result is joined with `appended`, in `dtype` or else that of `weight`.
//
// Like torch's convolution it also takes one (C, H, W) image, if nothing is appended.
SCENEOPS_API at::Tensor _fused_conv2d(
    const at::Tensor& input, const at::Tensor& weight, const std::optional<at::Tensor>& bias,
    int64_t in_channels, int64_t out_channels, at::IntArrayRef stride, at::IntArrayRef padding,
    at::IntArrayRef dilation, int64_t groups, double negative_slope,
    const std::optional<at::Tensor>& residual, bool resize_residual, at::TensorList appended,
    int64_t multiple = 1, std::optional<at::ScalarType> dtype = std::nullopt,
    at::IntArrayRef max_pool = {}, at::IntArrayRef output_padding = {}, int64_t upscale = 1,
    std::string_view activation = "leaky_relu");

}  // namespace sceneops
