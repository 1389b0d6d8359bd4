// The torch side of the CUDA kernels: device, stream and launch errors.

#include "ops/grid/kernels.h"

#include "ops/common/torch/launch.h"
#include "ops/grid/cuda/launchers.h"

namespace sceneops::grid_ops {

template <>
void CudaKernels::locate(c10::Device device, const LocateJob& job) {
  const GpuScope scope(device);
  check(cuda::launch_locate(scope.gpu(), job));
}

template <>
void CudaKernels::interpolate(c10::Device device, const InterpolateJob& job) {
  const GpuScope scope(device);
  check(cuda::launch_interpolate(scope.gpu(), job));
}

template <>
void CudaKernels::blend(c10::Device device, const BlendJob& job) {
  const GpuScope scope(device);
  check(cuda::launch_blend(scope.gpu(), job));
}

}  // namespace sceneops::grid_ops
