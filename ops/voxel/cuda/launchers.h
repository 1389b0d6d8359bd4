// The voxel kernels' launchers. Pointers are device memory.

#pragma once

#include <cstdint>

#include "ops/common/cuda/carver.h"
#include "ops/common/cuda/gpu.h"
#include "ops/voxel/jobs.h"
#include "ops/voxel/reduction.h"

namespace sceneops::voxel_ops::cuda {

// assign.cu and group.cu: one launch each. Counts are written once, so they may be host memory.

cudaError_t launch_locate(const Gpu& gpu, const Clouds& clouds, Cell* cells);

cudaError_t launch_assign(const Gpu& gpu, const Clouds& clouds, const Assignment& assignment,
                          Carver& memory);
cudaError_t launch_group(const Gpu& gpu, const GroupingJob& job, Carver& memory, int* count);

// reduce.cu

cudaError_t launch_reduce(const Gpu& gpu, Scalar scalar, const ReductionStep& step);
// `sources` is scratch, with an int for each maximum.
cudaError_t launch_max_gradient(const Gpu& gpu, Scalar scalar, const MaxGradientJob& job,
                                int* sources);

// copies.cu. `owners` is scratch, with an int for each pixel.

cudaError_t launch_place(const Gpu& gpu, const Matrix& source, const int64_t* places,
                         const Matrix& target);
cudaError_t launch_take(const Gpu& gpu, const Matrix& source, const int64_t* rows,
                        const Matrix& target);
cudaError_t launch_paint(const Gpu& gpu, const Pillars& pillars, const Matrix& features,
                         const Maps& canvas, int* owners);
cudaError_t launch_read_canvas(const Gpu& gpu, const Pillars& pillars, const Maps& canvas,
                               const Matrix& features, int* owners);

}  // namespace sceneops::voxel_ops::cuda
