// What each device provides. Arguments have been checked, and there is work to do.

#pragma once

#include <c10/core/Device.h>
#include <c10/util/FunctionRef.h>

#include "ops/voxel/jobs.h"
#include "ops/voxel/reduction.h"

namespace sceneops::voxel_ops {

// cpu/ and cuda/ each define these for their own device type. Only CUDA computes on half types.
template <c10::DeviceType kDevice>
struct Kernels {
  static void locate(c10::Device device, const Clouds& clouds, Cell* cells);
  static void assign(c10::Device device, const Clouds& clouds, const Assignment& assignment);
  // For one cloud and no `counts`. Calls queue_more() before it waits for the number of voxels.
  static int assign_one(c10::Device device, const Clouds& cloud, const Assignment& assignment,
                        c10::function_ref<void()> queue_more);
  // Zeros `target`, and copies each row of `source` to its place there, if it has one.
  static void place(c10::Device device, const Matrix& source, const int64_t* places,
                    const Matrix& target);

  // Returns the number of voxels.
  static int group(c10::Device device, const GroupingJob& job);
  static void reduce(c10::Device device, Scalar scalar, const ReductionStep& step);
  static void max_gradient(c10::Device device, Scalar scalar, const MaxGradientJob& job);
  // Fills each row of `target` from that row of `source`, or with zeros if there is none.
  static void take(c10::Device device, const Matrix& source, const int64_t* rows,
                   const Matrix& target);

  // The canvas to paint is contiguous or channels-last; the one to read has any strides.
  static void paint(c10::Device device, const Pillars& pillars, const Matrix& features,
                    const Maps& canvas);
  static void read_canvas(c10::Device device, const Pillars& pillars, const Maps& canvas,
                          const Matrix& features);
};

using CpuKernels = Kernels<c10::DeviceType::CPU>;
using CudaKernels = Kernels<c10::DeviceType::CUDA>;

}  // namespace sceneops::voxel_ops
