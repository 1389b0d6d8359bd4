// Marching cubes on the CPU. A thread takes a tile, and goes through its runs in order.

#include <utility>

#include "ops/common/cpu/parallel.h"
#include "ops/grid/reconstruction/kernels.h"

namespace sceneops::grid_ops {
namespace {

constexpr CubeCases kCubeCases = derive_cube_cases();
constexpr int64_t kRunCost = 32;
constexpr int64_t kTileCost = kTileRuns * kRunCost;

void mark_tile(const MarchingCubesParams& params, int64_t tile) {
  const int64_t first = tile * kTileRuns;
  MarchingCubesParams::Marked runs[kTileRuns];
  Counts total = 0;
  for (int i = 0; i < kTileRuns; ++i) {
    runs[i] = params.mark(first + i, kCubeCases);
    total += std::exchange(runs[i].counts, total);
  }
  params.record_tile(tile, total);
  if (total == 0) return;
  for (int i = 0; i < kTileRuns; ++i) {
    params.marks[first + i] = runs[i].marks;
    params.run_starts[first + i] = runs[i].counts;
  }
}

template <class Real>
void write_tile(const MarchingCubesParams& params, int64_t tile) {
  int64_t vertex_row = params.first_vertex(tile);
  int64_t triangle_row = params.first_triangle(tile);
  const int64_t vertices_end = params.first_vertex(tile + 1);
  const int64_t triangles_end = params.first_triangle(tile + 1);
  for (int64_t index = tile * kTileRuns; vertex_row < vertices_end || triangle_row < triangles_end;
       ++index) {
    const Marks marks = params.marks[index];
    if (marks == 0) continue;
    const Run run = params.run_at(index);
    for (Marks edges = marks & kEdgesMask; edges != 0; edges &= edges - 1) {
      params.write_vertex<Real>(vertex_row++, run, countr_zero(edges));
    }
    const Signs signs = params.signs_of(run);
    for (Marks cubes = marks >> kCubesShift; cubes != 0; cubes &= cubes - 1) {
      const int x = countr_zero(cubes);
      const CubeCase cube = kCubeCases.of[signs.case_of(x)];
      for (int i = 0; i < cube.triangles(); ++i)
        params.write_triangle(triangle_row++, run, x, cube, i);
    }
  }
}

}  // namespace

void count_mesh(Cpu cpu, const MarchingCubesParams& params) {
  for_each_item(cpu, int64_t{params.volume.table.capacity} * kNeighbours, kRunCost,
                [&](int64_t entry) { params.find_neighbour(entry); });
  dispatch_opmath(params.dtype, [&]<class Real>(Real) {
    for_each_item(cpu, params.runs, kRunCost, [&](int64_t run) { params.classify<Real>(run); });
  });
  for_each_item(cpu, params.tiles, kTileCost, [&](int64_t tile) { mark_tile(params, tile); });
}

void write_mesh(Cpu cpu, const MarchingCubesParams& params) {
  dispatch_opmath(params.dtype, [&]<class Real>(Real) {
    for_each_item(cpu, params.tiles, kTileCost, [&](int64_t i) { write_tile<Real>(params, i); });
  });
}

}  // namespace sceneops::grid_ops
