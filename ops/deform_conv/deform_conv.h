// Deformable convolution: a convolution whose taps read the input at learned offsets.
//
// Runs on CPU and CUDA, in float16, bfloat16, float32 and float64, with any strides. Nothing waits
// for the device, so a CUDA graph can capture both passes.

#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <tuple>

#include "../common/export.h"

namespace sceneops {

// Convolves `input` (N, C, H, W) with `weight` (O, C / groups, kH, kW) and adds `bias` (O,), into a
// contiguous (N, O, oH, oW).
//
// `offset` (N, offset_groups * kH * kW * 2, oH, oW) moves each tap down and to the right, in
// pixels. The tap's bilinear sample, with zeros around the map, is multiplied by `mask`
// (N, offset_groups * kH * kW, oH, oW), which is ignored unless `use_mask`. Each of the two has the
// input's dtype, or float32 beside a half type. On CUDA the gradients use atomics, unless
// deterministic algorithms are on.
SCENEOPS_API at::Tensor deform_conv2d(const at::Tensor& input, const at::Tensor& weight,
                                      const at::Tensor& offset, const at::Tensor& mask,
                                      const at::Tensor& bias, c10::SymInt stride_h,
                                      c10::SymInt stride_w, c10::SymInt pad_h, c10::SymInt pad_w,
                                      c10::SymInt dilation_h, c10::SymInt dilation_w,
                                      c10::SymInt groups, c10::SymInt offset_groups, bool use_mask);

// The contiguous gradients of input, weight, offset and mask. Those that `output_mask` leaves out
// have shape (0,), and so has that of a mask that is not used.
using DeformConvGradients = std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor>;

SCENEOPS_API DeformConvGradients _deform_conv2d_backward(
    const at::Tensor& grad, const at::Tensor& input, const at::Tensor& weight,
    const at::Tensor& offset, const at::Tensor& mask, c10::SymInt stride_h, c10::SymInt stride_w,
    c10::SymInt pad_h, c10::SymInt pad_w, c10::SymInt dilation_h, c10::SymInt dilation_w,
    c10::SymInt groups, c10::SymInt offset_groups, bool use_mask, std::array<bool, 4> output_mask);

}  // namespace sceneops
