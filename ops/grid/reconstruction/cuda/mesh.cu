// A warp takes a tile: first a run a lane, and later a vertex or a triangle a lane.

#include "ops/common/cuda/scan.cuh"
#include "ops/grid/reconstruction/cuda/each.cuh"
#include "ops/grid/reconstruction/cuda/launchers.h"

namespace sceneops::grid_ops::reconstruction::cuda {
namespace {

static_assert(kTileRuns == kWarpSize);

__device__ constexpr CubeCases kCubeCases = derive_cube_cases();

__global__ void __launch_bounds__(kItemThreads) link_kernel(const Items<MeshJob> items) {
  items.by_thread([&](int64_t entry) { items.job.link(entry); });
}

template <class Real>
__global__ void __launch_bounds__(kItemThreads) classify_kernel(const Items<MeshJob> items) {
  items.by_thread([&](int64_t run) { items.job.template classify<Real>(run); });
}

__global__ void __launch_bounds__(kItemThreads) mark_kernel(const Items<MeshJob> items) {
  const MeshJob& job = items.job;
  items.by_warp([&](int64_t tile) {
    const int64_t index = tile * kTileRuns + lane_index();
    const MeshJob::Marked marked = job.mark(index, kCubeCases);
    Counts end = marked.counts;
    if (ballot(end != 0) != 0) {
      end = warp_inclusive_sum(end);
      job.marks[index] = marked.marks;
      job.run_starts[index] = end - marked.counts;
    }
    if (lane_index() == kWarpSize - 1) job.record_tile(tile, end);
  });
}

// Calls write(item, run, rank) for a tile's vertices or triangles, where `rank` counts within the
// run.
template <class Write>
__device__ __forceinline__ void for_each_output(const MeshJob& job, int64_t tile, int count,
                                                int shift, const Write& write) {
  const auto start_of = [&](int run) {
    return static_cast<int>(job.run_starts[tile * kTileRuns + run] >> shift & kVerticesMask);
  };
  for (int item = lane_index(); item < count; item += kWarpSize) {
    int run = 0;
#pragma unroll
    for (int step = kTileRuns / 2; step > 0; step /= 2)
      run += start_of(run + step) <= item ? step : 0;
    write(item, tile * kTileRuns + run, item - start_of(run));
  }
}

template <class Real>
__global__ void __launch_bounds__(kItemThreads) write_mesh_kernel(const Items<MeshJob> items) {
  const MeshJob& job = items.job;
  items.by_warp([&](int64_t tile) {
    const int64_t first_vertex = job.first_vertex(tile);
    const int64_t first_triangle = job.first_triangle(tile);
    const auto vertices = static_cast<int>(job.first_vertex(tile + 1) - first_vertex);
    const auto triangles = static_cast<int>(job.first_triangle(tile + 1) - first_triangle);
    for_each_output(job, tile, vertices, 0, [&](int item, int64_t index, int rank) {
      Marks edges = job.marks[index];
      for (; rank > 0; --rank) edges &= edges - 1;
      job.write_vertex<Real>(first_vertex + item, job.run_at(index), countr_zero(edges));
    });
    for_each_output(job, tile, triangles, kTrianglesShift, [&](int item, int64_t index, int rank) {
      const Run run = job.run_at(index);
      const Signs signs = job.signs_of(run);
      Marks cubes = job.marks[index] >> kCubesShift;
      CubeCase cube;
      for (;; cubes &= cubes - 1) {
        cube = kCubeCases.of[signs.case_of(countr_zero(cubes))];
        if (rank < cube.triangles()) break;
        rank -= cube.triangles();
      }
      job.write_triangle(first_triangle + item, run, countr_zero(cubes), cube, rank);
    });
  });
}

}  // namespace

cudaError_t launch_count_mesh(const Gpu& gpu, const MeshJob& job) {
  cudaError_t status =
      launch_by_thread(link_kernel, gpu, job, int64_t{job.volume.table.capacity} * kNeighbours);
  if (status != cudaSuccess) return status;
  status = launch_by_thread(job.is_double ? classify_kernel<double> : classify_kernel<float>, gpu,
                            job, job.runs);
  if (status != cudaSuccess) return status;
  return launch_by_warp(mark_kernel, gpu, job, job.tiles);
}

cudaError_t launch_write_mesh(const Gpu& gpu, const MeshJob& job) {
  return launch_by_warp(job.is_double ? write_mesh_kernel<double> : write_mesh_kernel<float>, gpu,
                        job, job.tiles);
}

}  // namespace sceneops::grid_ops::reconstruction::cuda
