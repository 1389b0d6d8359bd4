#include "ops/grid/reconstruction/cpu/each.h"
#include "ops/grid/reconstruction/kernels.h"

namespace sceneops::grid_ops::reconstruction {
namespace cpu {
namespace {

constexpr CubeCases kCubeCases = derive_cube_cases();
constexpr int64_t kRunCost = 32;

void mark_tile(const MeshJob& job, int64_t tile) {
  const int64_t first = tile * kTileRuns;
  MeshJob::Marked runs[kTileRuns];
  Counts total = 0;
  for (int i = 0; i < kTileRuns; ++i) {
    runs[i] = job.mark(first + i, kCubeCases);
    total += std::exchange(runs[i].counts, total);
  }
  job.record_tile(tile, total);
  if (total == 0) return;
  for (int i = 0; i < kTileRuns; ++i) {
    job.marks[first + i] = runs[i].marks;
    job.run_starts[first + i] = runs[i].counts;
  }
}

template <class Real>
void write_tile(const MeshJob& job, int64_t tile) {
  int64_t vertex_row = job.first_vertex(tile);
  int64_t triangle_row = job.first_triangle(tile);
  const int64_t vertices_end = job.first_vertex(tile + 1);
  const int64_t triangles_end = job.first_triangle(tile + 1);
  for (int64_t index = tile * kTileRuns; vertex_row < vertices_end || triangle_row < triangles_end;
       ++index) {
    const Marks marks = job.marks[index];
    if (marks == 0) continue;
    const Run run = job.run_at(index);
    for (Marks edges = marks & kEdgesMask; edges != 0; edges &= edges - 1) {
      job.write_vertex<Real>(vertex_row++, run, countr_zero(edges));
    }
    const Signs signs = job.signs_of(run);
    for (Marks cubes = marks >> kCubesShift; cubes != 0; cubes &= cubes - 1) {
      const int x = countr_zero(cubes);
      const CubeCase cube = kCubeCases.of[signs.case_of(x)];
      for (int i = 0; i < cube.triangles(); ++i)
        job.write_triangle(triangle_row++, run, x, cube, i);
    }
  }
}

}  // namespace
}  // namespace cpu

template <>
void CpuKernels::count_mesh(c10::Device /*device*/, const MeshJob& job) {
  cpu::for_each_item(int64_t{job.volume.table.capacity} * kNeighbours, cpu::kRunCost, false,
                     [&]<class>(int64_t entry) { job.link(entry); });
  cpu::for_each_item(job.runs, cpu::kRunCost, job.is_double,
                     [&]<class Real>(int64_t run) { job.classify<Real>(run); });
  cpu::for_each_item(job.tiles, kTileRuns * cpu::kRunCost, false,
                     [&]<class>(int64_t tile) { cpu::mark_tile(job, tile); });
}

template <>
void CpuKernels::write_mesh(c10::Device /*device*/, const MeshJob& job) {
  cpu::for_each_item(job.tiles, kTileRuns * cpu::kRunCost, job.is_double,
                     [&]<class Real>(int64_t tile) { cpu::write_tile<Real>(job, tile); });
}

}  // namespace sceneops::grid_ops::reconstruction
