// The torch side of the CUDA kernels: device, stream, scratch memory and launch errors.

#include "ops/grid/kernels.h"

#include "ops/common/cuda/device_scope.h"
#include "ops/common/cuda/memory.h"
#include "ops/grid/cuda/launchers.h"

namespace sceneops::grid_ops {
namespace {

// Calls launch(gpu, job, order).
template <class Job, class Launch>
void launch_in_order(c10::Device device, const Job& job, Launch launch) {
  const DeviceScope scope(device);
  const Gpu gpu = scope.gpu();
  if (!getenv("ORDER")) return check(launch(gpu, job, nullptr));
  with_carver([&](Carver& memory) {
    int* const order = memory.take<int>(job.points.count);
    check(cuda::order_points(gpu, job.points, order, memory));
    if (!memory.is_only_counting()) check(launch(gpu, job, order));
  });
}

}  // namespace

template <>
void CudaKernels::locate(c10::Device device, const LocateJob& job) {
  const DeviceScope scope(device);
  check(cuda::launch_locate(scope.gpu(), job));
}

template <>
void CudaKernels::interpolate(c10::Device device, const InterpolateJob& job) {
  launch_in_order(device, job, cuda::launch_interpolate);
}

template <>
void CudaKernels::blend(c10::Device device, const BlendJob& job) {
  launch_in_order(device, job, cuda::launch_blend);
}

}  // namespace sceneops::grid_ops
