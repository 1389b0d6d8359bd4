// The reconstruction kernels' launchers. Pointers are device memory.

#pragma once

#include "ops/common/cuda/runtime.h"
#include "ops/grid/reconstruction/filter.h"
#include "ops/grid/reconstruction/fusion.h"
#include "ops/grid/reconstruction/mesh.h"
#include "ops/grid/reconstruction/placing.h"
#include "ops/grid/reconstruction/rays.h"

namespace sceneops::grid_ops::reconstruction::cuda {

// rays.cu

cudaError_t launch_occupy(const Gpu& gpu, const OccupancyJob& job);
cudaError_t launch_near_far(const Gpu& gpu, const NearFarJob& job);
cudaError_t launch_count_samples(const Gpu& gpu, const SampleJob& job);
cudaError_t launch_write_samples(const Gpu& gpu, const SampleJob& job);
cudaError_t launch_place_samples(const Gpu& gpu, const PlaceJob& job);

// filter.cu

cudaError_t launch_filter(const Gpu& gpu, const FilterJob& job);

// mesh.cu

cudaError_t launch_count_mesh(const Gpu& gpu, const MeshJob& job);
cudaError_t launch_write_mesh(const Gpu& gpu, const MeshJob& job);

// fusion.cu

// A camera that is not finite gives a projection through which nothing is seen.
cudaError_t launch_project(const Gpu& gpu, const Camera* camera, const Lattice& lattice,
                           Affine* projection);
// Unless it is null, `projection` takes the place of the job's.
cudaError_t launch_fuse(const Gpu& gpu, const FusionJob& job, const Affine* projection);
cudaError_t launch_cover(const Gpu& gpu, const CoverJob& job);

}  // namespace sceneops::grid_ops::reconstruction::cuda
