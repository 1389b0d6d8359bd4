// The grid kernels' launchers. Pointers are device memory.

#pragma once

#include "ops/common/cuda/runtime.h"
#include "ops/grid/jobs.h"

namespace sceneops::grid_ops::cuda {

// interpolate.cu

cudaError_t launch_locate(const Gpu& gpu, const LocateJob& job);
cudaError_t launch_interpolate(const Gpu& gpu, const InterpolateJob& job);

// blend.cu

cudaError_t launch_blend(const Gpu& gpu, const BlendJob& job);

}  // namespace sceneops::grid_ops::cuda
