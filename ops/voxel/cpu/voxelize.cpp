// Voxelization. Threads find the points' cells and hash them; one pass over each cloud then numbers
// them as they first appear, with a hash table that holds only the voxels that are kept.

#include <algorithm>
#include <memory>

#include "ops/common/cpu/parallel.h"
#include "ops/voxel/cpu/loops.h"
#include "ops/voxel/cpu/voxel_table.h"
#include "ops/voxel/kernels.h"

namespace sceneops::voxel_ops {
namespace cpu {
namespace {

constexpr Cell kNoCell{-1, -1, -1};
constexpr int64_t kLocateCost = 16;

// Returns the number of voxels. The cloud's `places` come in as its cells' hashes.
int number_voxels(const Cell* cells, int length, int64_t cloud, const Assignment to) {
  constexpr int kAhead = 16;
  const int64_t first_row = cloud * to.max_voxels;
  int64_t* const point_to_voxel = to.point_to_voxel + cloud * length;
  int64_t* const places = to.places + cloud * length;
  VoxelTable table(min<int64_t>(to.max_voxels, length), to.coors + first_row);
  int count = 0;
  for (int point = 0; point < length; ++point) {
    table.prefetch(places[min(point + kAhead, length - 1)]);
    const Cell& cell = cells[point];
    int voxel = -1;
    if (cell.z >= 0) {
      const VoxelTable::Hit hit = table.find(cell, places[point]);
      voxel = hit.voxel;
      if (voxel < 0 && count < to.max_voxels) {
        voxel = count++;
        to.coors[first_row + voxel] = cell;
        to.num_points[first_row + voxel] = 0;
        table.add(hit, places[point], voxel);
      }
    }
    const int64_t row = first_row + voxel;
    const bool has_room = voxel >= 0 && to.num_points[row] < to.max_points;
    point_to_voxel[point] = voxel;
    places[point] = has_room ? row * to.max_points + to.num_points[row]++ : -1;
  }
  if (to.fills_spare_rows) {
    std::fill_n(to.coors + first_row + count, to.max_voxels - count, kNoCell);
    std::fill_n(to.num_points + first_row + count, to.max_voxels - count, 0);
  }
  return count;
}

}  // namespace
}  // namespace cpu

void find_cells(Cpu /*cpu*/, const CellParams& params) {
  const Clouds& clouds = params.clouds;
  const auto locate = cpu::loops(clouds.points.element_bytes).locate;
  parallel_ranges(clouds.points.rows, cpu::kLocateCost, [&](int64_t begin, int64_t end) {
    locate(clouds, begin, end, params.cells + begin);
  });
}

void assign_voxels(Cpu /*cpu*/, const AssignParams& params) {
  const Clouds& clouds = params.clouds;
  const Assignment& assignment = params.to;
  const auto cells = std::make_unique_for_overwrite<Cell[]>(clouds.points.rows);
  const auto locate = cpu::loops(clouds.points.element_bytes).locate;
  parallel_ranges(clouds.points.rows, cpu::kLocateCost, [&](int64_t begin, int64_t end) {
    constexpr int64_t kCachedPoints = 1024;
    for (int64_t first = begin; first < end; first += kCachedPoints) {
      const int64_t last = min(first + kCachedPoints, end);
      locate(clouds, first, last, &cells[first]);
      std::transform(&cells[first], cells.get() + last, assignment.places + first,
                     [](const Cell& cell) { return static_cast<int64_t>(cpu::hash_of(cell)); });
    }
  });
  parallel_ranges(clouds.count(), int64_t{16} * clouds.length, [&](int64_t begin, int64_t end) {
    for (int64_t cloud = begin; cloud < end; ++cloud) {
      assignment.counts[cloud] =
          cpu::number_voxels(&cells[cloud * clouds.length], clouds.length, cloud, assignment);
    }
  });
}

int assign_and_count(Cpu cpu, AssignParams params, const std::function<void()>& queue_more) {
  int count = 0;
  params.to.counts = &count;
  assign_voxels(cpu, params);
  queue_more();
  return count;
}

}  // namespace sceneops::voxel_ops
