// What each device provides. Arguments have been checked, and there is work to do.

#pragma once

#include <c10/core/Device.h>

#include "ops/grid/reconstruction/filter.h"
#include "ops/grid/reconstruction/fusion.h"
#include "ops/grid/reconstruction/mesh.h"
#include "ops/grid/reconstruction/placing.h"
#include "ops/grid/reconstruction/rays.h"

namespace sceneops::grid_ops::reconstruction {

// cpu/ and cuda/ each define these for their own device type.
template <c10::DeviceType kDevice>
struct Kernels {
  static void occupy(c10::Device device, const OccupancyJob& job);
  static void find_near_far(c10::Device device, const NearFarJob& job);
  static void count_samples(c10::Device device, const SampleJob& job);
  static void write_samples(c10::Device device, const SampleJob& job);
  static void place_samples(c10::Device device, const PlaceJob& job);

  static void filter(c10::Device device, const FilterJob& job);

  // Links, classifies and marks.
  static void count_mesh(c10::Device device, const MeshJob& job);
  static void write_mesh(c10::Device device, const MeshJob& job);

  // A `camera` in the device's memory takes the place of the job's projection. Only CUDA takes one.
  static void fuse(c10::Device device, const FusionJob& job, const Camera* camera);
  static void cover(c10::Device device, const CoverJob& job);
};

using CpuKernels = Kernels<c10::DeviceType::CPU>;
using CudaKernels = Kernels<c10::DeviceType::CUDA>;

}  // namespace sceneops::grid_ops::reconstruction
