// Marching cubes on CUDA. A warp takes a tile: each lane marks one run, and later writes one vertex
// or triangle at a time.

#include "ops/common/cuda/for_each.cuh"
#include "ops/common/cuda/scan.cuh"
#include "ops/grid/reconstruction/kernels.h"

namespace sceneops::grid_ops {
namespace {

constexpr int kThreads = 128;
static_assert(kTileRuns == kWarpSize);

__device__ constexpr CubeCases kCubeCases = derive_cube_cases();

struct FindNeighbour : MarchingCubesParams {
  __device__ __forceinline__ void operator()(int64_t entry) const { find_neighbour(entry); }
};

template <class Real>
struct ClassifyRun : MarchingCubesParams {
  __device__ __forceinline__ void operator()(int64_t run) const { classify<Real>(run); }
};

struct MarkTile : MarchingCubesParams {
  __device__ __forceinline__ void operator()(int64_t tile) const {
    const int64_t index = tile * kTileRuns + lane_index();
    const Marked marked = mark(index, kCubeCases);
    Counts end = marked.counts;
    if (ballot(end != 0) != 0) {
      end = warp_inclusive_sum(end);
      marks[index] = marked.marks;
      run_starts[index] = end - marked.counts;
    }
    if (lane_index() == kWarpSize - 1) record_tile(tile, end);
  }
};

template <class Real>
struct WriteTile : MarchingCubesParams {
  __device__ __forceinline__ void operator()(int64_t tile) const {
    const int64_t vertex_row = first_vertex(tile);
    const int64_t triangle_row = first_triangle(tile);
    const auto vertex_count = static_cast<int>(first_vertex(tile + 1) - vertex_row);
    const auto triangle_count = static_cast<int>(first_triangle(tile + 1) - triangle_row);
    for_each_output(tile, vertex_count, 0, [&](int item, int64_t index, int rank) {
      Marks edges = marks[index];
      for (; rank > 0; --rank) edges &= edges - 1;
      write_vertex<Real>(vertex_row + item, run_at(index), countr_zero(edges));
    });
    for_each_output(tile, triangle_count, kTrianglesShift, [&](int item, int64_t index, int rank) {
      const Run run = run_at(index);
      const Signs signs = signs_of(run);
      Marks cubes = marks[index] >> kCubesShift;
      CubeCase cube;
      for (;; cubes &= cubes - 1) {
        cube = kCubeCases.of[signs.case_of(countr_zero(cubes))];
        if (rank < cube.triangles()) break;
        rank -= cube.triangles();
      }
      write_triangle(triangle_row + item, run, countr_zero(cubes), cube, rank);
    });
  }

  // Calls write(item, run, rank) for each of a tile's vertices or triangles. A binary search finds
  // the item's run, and `rank` is its index within that run.
  template <class Write>
  __device__ __forceinline__ void for_each_output(int64_t tile, int count, int shift,
                                                  const Write& write) const {
    const auto start_of = [&](int run) {
      return static_cast<int>(run_starts[tile * kTileRuns + run] >> shift & kVerticesMask);
    };
    for (int item = lane_index(); item < count; item += kWarpSize) {
      int run = 0;
#pragma unroll
      for (int step = kTileRuns / 2; step > 0; step /= 2)
        run += start_of(run + step) <= item ? step : 0;
      write(item, tile * kTileRuns + run, item - start_of(run));
    }
  }
};

}  // namespace

void count_mesh(const Gpu& gpu, const MarchingCubesParams& params) {
  const int64_t neighbours = int64_t{params.volume.table.capacity} * kNeighbours;
  for_each_item<kThreads>(gpu, neighbours, FindNeighbour{params});
  dispatch_opmath(params.dtype, [&]<class Real>(Real) {
    for_each_item<kThreads>(gpu, params.runs, ClassifyRun<Real>{params});
  });
  for_each_item_by_warp<kThreads>(gpu, params.tiles, MarkTile{params});
}

void write_mesh(const Gpu& gpu, const MarchingCubesParams& params) {
  dispatch_opmath(params.dtype, [&]<class Real>(Real) {
    for_each_item_by_warp<kThreads>(gpu, params.tiles, WriteTile<Real>{params});
  });
}

}  // namespace sceneops::grid_ops
