// Spatial correlation, cost volumes and warping for optical flow and stereo.
//
// All run on CPU and CUDA, in float16, bfloat16, float32 and float64, with any strides. Half types
// multiply and sum in float32. None waits for the device, so a CUDA graph can capture them.

#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <optional>
#include <tuple>

#include "../common/export.h"

namespace sceneops {

// Correlates two (N, C, H, W) tensors into a contiguous (N, Ph, Pw, oH, oW). Each option is one
// number or (height, width):
//
//   out[n,u,v,y,x] = sum over c, i, j of  input1[n,c,Y,X] * input2[n,c,Y + shift(u),X + shift(v)]
//   Y = y * stride - padding + i * dilation, and X alike;  i, j < kernel_size
//   shift(u) = (u - (patch_size - 1) / 2) * dilation_patch
//
// Terms outside the image are dropped. Values and gradients repeat bit for bit.
SCENEOPS_API at::Tensor correlation(const at::Tensor& input1, const at::Tensor& input2,
                                    at::IntArrayRef kernel_size = 1, at::IntArrayRef patch_size = 1,
                                    at::IntArrayRef stride = 1, at::IntArrayRef padding = 0,
                                    at::IntArrayRef dilation = 1,
                                    at::IntArrayRef dilation_patch = 1);

// The correlation over shifts of -radius..radius times `step` pixels, divided by C if `normalize`,
// then passed through a leaky ReLU. Returns a contiguous (N, (2 * radius + 1)^2, H, W) whose slow
// channel index is the vertical shift.
SCENEOPS_API at::Tensor cost_volume(const at::Tensor& input1, const at::Tensor& input2,
                                    int64_t radius = 4, int64_t step = 1, bool normalize = true,
                                    double negative_slope = 1.0);

// Samples `input` (N, C, H, W) bilinearly at each pixel plus flow_scale * flow (N, 2, H, W; x
// first). A pixel is zero where less than `mask_threshold` of its weight falls inside the image, or
// where its flow is not finite. The result has the input's memory format. On CUDA the gradient of
// `input` uses atomics, unless deterministic algorithms are on.
SCENEOPS_API at::Tensor warp(const at::Tensor& input, const at::Tensor& flow,
                             double flow_scale = 1.0, double mask_threshold = 0.9999);

// The backward operators. A gradient that `output_mask` leaves out has shape (0,).

using GradientPair = std::tuple<at::Tensor, at::Tensor>;
using GradientMask = std::array<bool, 2>;

SCENEOPS_API GradientPair _correlation_backward(const at::Tensor& grad, const at::Tensor& input1,
                                                const at::Tensor& input2,
                                                at::IntArrayRef kernel_size,
                                                at::IntArrayRef patch_size, at::IntArrayRef stride,
                                                at::IntArrayRef padding, at::IntArrayRef dilation,
                                                at::IntArrayRef dilation_patch,
                                                GradientMask output_mask);

// `output` is the forward result, needed unless negative_slope is 1.
SCENEOPS_API GradientPair _cost_volume_backward(const at::Tensor& grad, const at::Tensor& input1,
                                                const at::Tensor& input2,
                                                const std::optional<at::Tensor>& output,
                                                int64_t radius, int64_t step, bool normalize,
                                                double negative_slope, GradientMask output_mask);

SCENEOPS_API GradientPair _warp_backward(const at::Tensor& grad, const at::Tensor& input,
                                         const at::Tensor& flow, double flow_scale,
                                         double mask_threshold, GradientMask output_mask);

}  // namespace sceneops
