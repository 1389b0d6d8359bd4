// What each device provides. Arguments have been checked, and no tensor is empty.

#pragma once

#include <ATen/core/Tensor.h>

#include "ops/roi_align/maximum.h"

namespace sceneops::roi_align_ops {

// cpu/ and cuda/ each define these for their own device type. `input` and `grad` have any strides,
// `rois` is contiguous and of their wide type, and the result is contiguous and not yet filled.
template <c10::DeviceType kDevice>
struct Kernels {
  static void forward(const Pooling& pooling, const at::Tensor& input, const at::Tensor& rois,
                      const at::Tensor& output);
  static void backward(const Pooling& pooling, const at::Tensor& grad, const at::Tensor& rois,
                       const at::Tensor& grad_input);
  // For float32 or float64.
  static void maximum(c10::Device device, Scalar scalar, const MaximumParams& params);
};

using CpuKernels = Kernels<c10::DeviceType::CPU>;
using CudaKernels = Kernels<c10::DeviceType::CUDA>;

}  // namespace sceneops::roi_align_ops
