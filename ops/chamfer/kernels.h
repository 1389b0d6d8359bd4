// What each device provides. Arguments have been checked, and there is work to do.

#pragma once

#include <c10/core/Device.h>

#include "ops/chamfer/problem.h"

namespace sceneops::chamfer_ops {

// cpu/ and cuda/ each define these for their own device type.
template <c10::DeviceType kDevice>
struct Kernels {
  static void search(c10::Device device, const Problem& problem);
  // On CUDA, for float32 alone and with atomics.
  static void gradients(c10::Device device, const GradientJob& job);
};

using CpuKernels = Kernels<c10::DeviceType::CPU>;
using CudaKernels = Kernels<c10::DeviceType::CUDA>;

}  // namespace sceneops::chamfer_ops
