// What each device provides. Arguments have been checked, and there is work to do.

#pragma once

#include <c10/core/Device.h>

#include "ops/nms/detection_rows.h"
#include "ops/nms/problem.h"

namespace sceneops::nms_ops {

// cpu/ and cuda/ each define these for their own device type.
template <c10::DeviceType kDevice>
struct Kernels {
  // Writes the kept ids of the one image, and returns their number.
  static int64_t suppress(c10::Device device, const Problem& problem, int64_t* kept);
  static void detect(c10::Device device, const Problem& problem, const DetectionRows& rows);
  static void rotated_ious(c10::Device device, const IouProblem& problem);
};

using CpuKernels = Kernels<c10::DeviceType::CPU>;
using CudaKernels = Kernels<c10::DeviceType::CUDA>;

}  // namespace sceneops::nms_ops
