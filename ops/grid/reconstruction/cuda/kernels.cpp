// The torch side of the CUDA kernels: device, stream and launch errors.

#include "ops/grid/reconstruction/kernels.h"

#include "ops/common/cuda/runtime.h"
#include "ops/common/torch/launch.h"
#include "ops/grid/reconstruction/cuda/launchers.h"

namespace sceneops::grid_ops::reconstruction {

template <>
void CudaKernels::occupy(c10::Device device, const OccupancyJob& job) {
  check(cuda::launch_occupy(GpuScope(device).gpu(), job));
}

template <>
void CudaKernels::find_near_far(c10::Device device, const NearFarJob& job) {
  check(cuda::launch_near_far(GpuScope(device).gpu(), job));
}

template <>
void CudaKernels::count_samples(c10::Device device, const SampleJob& job) {
  check(cuda::launch_count_samples(GpuScope(device).gpu(), job));
}

template <>
void CudaKernels::write_samples(c10::Device device, const SampleJob& job) {
  check(cuda::launch_write_samples(GpuScope(device).gpu(), job));
}

template <>
void CudaKernels::place_samples(c10::Device device, const PlaceJob& job) {
  check(cuda::launch_place_samples(GpuScope(device).gpu(), job));
}

template <>
void CudaKernels::filter(c10::Device device, const FilterJob& job) {
  check(cuda::launch_filter(GpuScope(device).gpu(), job));
}

template <>
void CudaKernels::count_mesh(c10::Device device, const MeshJob& job) {
  check(cuda::launch_count_mesh(GpuScope(device).gpu(), job));
}

template <>
void CudaKernels::write_mesh(c10::Device device, const MeshJob& job) {
  check(cuda::launch_write_mesh(GpuScope(device).gpu(), job));
}

template <>
void CudaKernels::cover(c10::Device device, const CoverJob& job) {
  check(cuda::launch_cover(GpuScope(device).gpu(), job));
}

template <>
void CudaKernels::fuse(c10::Device device, const FusionJob& job, const Camera* camera) {
  const GpuScope scope(device);
  const DeviceBuffer<Affine> projection(camera ? 1 : 0);
  if (camera) check(cuda::launch_project(scope.gpu(), camera, job.volume, projection.get()));
  check(cuda::launch_fuse(scope.gpu(), job, camera ? projection.get() : nullptr));
}

}  // namespace sceneops::grid_ops::reconstruction
