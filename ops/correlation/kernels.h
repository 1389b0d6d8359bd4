// What each device provides. Arguments have been checked, no tensor is empty, and results are
// allocated; an undefined gradient is not wanted.

#pragma once

#include <ATen/core/Tensor.h>

#include "ops/correlation/bilinear.h"
#include "ops/correlation/checks.h"
#include "ops/correlation/geometry.h"

namespace sceneops::correlation_ops {

// cpu/ and cuda/ each define these for their own device type.
template <c10::DeviceType kDevice>
struct Kernels {
  // Any dtype and strides, except that `output` is contiguous. In the backward pass `grad` is
  // (N, shifts, H, W) and contiguous within each image, and `signs`, if defined, is a contiguous
  // tensor of that shape which is positive where the leaky ReLU let the sum through.
  static void stencil_forward(const Stencil& stencil, const Epilogue& epilogue,
                              const at::Tensor& input1, const at::Tensor& input2,
                              const at::Tensor& output);
  static void stencil_backward(const Stencil& stencil, const Epilogue& epilogue,
                               const at::Tensor& grad, const at::Tensor& signs,
                               const at::Tensor& input1, const at::Tensor& input2,
                               const Gradients& gradients);

  // Between a stencil's planes and their window sums; contiguous float32 or float64.
  static void sum_windows(const Geometry& geometry, const at::Tensor& planes,
                          const at::Tensor& sums);
  static void spread_windows(const Geometry& geometry, const at::Tensor& sums,
                             const at::Tensor& planes);

  // Any geometry, term by term. `output` and `grad` are contiguous and of the wide type.
  static void direct_forward(const Geometry& geometry, const at::Tensor& input1,
                             const at::Tensor& input2, const at::Tensor& output);
  static void direct_backward(const Geometry& geometry, const at::Tensor& grad,
                              const at::Tensor& input1, const at::Tensor& input2,
                              const Gradients& gradients);

  // Any dtype and strides.
  static void warp_forward(const WarpOptions& options, const at::Tensor& input,
                           const at::Tensor& flow, const at::Tensor& output);
  static void warp_backward(const WarpOptions& options, const at::Tensor& grad,
                            const at::Tensor& input, const at::Tensor& flow,
                            const Gradients& gradients);
};

using CpuKernels = Kernels<c10::DeviceType::CPU>;
using CudaKernels = Kernels<c10::DeviceType::CUDA>;

}  // namespace sceneops::correlation_ops
