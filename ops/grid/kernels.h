// What each device provides. Arguments have been checked, and there is at least one point.

#pragma once

#include <c10/core/Device.h>

#include "ops/grid/jobs.h"

namespace sceneops::grid_ops {

// cpu/ and cuda/ each define these for their own device type.
template <c10::DeviceType kDevice>
struct Kernels {
  static void locate(c10::Device device, const LocateJob& job);
  // For a half field, CUDA writes features of its type, and the CPU float32.
  static void interpolate(c10::Device device, const InterpolateJob& job);
  // CUDA adds to `grad_field` with atomics. The CPU adds in order, and takes no `share_rows`.
  static void blend(c10::Device device, const BlendJob& job);
};

using CpuKernels = Kernels<c10::DeviceType::CPU>;
using CudaKernels = Kernels<c10::DeviceType::CUDA>;

}  // namespace sceneops::grid_ops
