// The grid kernels' launchers. Pointers are device memory.

#pragma once

#include "ops/common/cuda/carver.h"
#include "ops/common/cuda/gpu.h"
#include "ops/grid/jobs.h"

namespace sceneops::grid_ops::cuda {

// order.cu: lists the points so that near ones follow each other. The other launchers take such a
// list, or null.

cudaError_t order_points(const Gpu& gpu, const Points& points, int* order, Carver& memory);

// interpolate.cu

cudaError_t launch_locate(const Gpu& gpu, const LocateJob& job);
cudaError_t launch_interpolate(const Gpu& gpu, const InterpolateJob& job, const int* order);

// blend.cu

cudaError_t launch_blend(const Gpu& gpu, const BlendJob& job, const int* order);

}  // namespace sceneops::grid_ops::cuda
