// Voxelization. Threads find the points' cells; one pass over each cloud then numbers them as they
// first appear, with a hash table that holds only the voxels that are kept.

#include <algorithm>
#include <bit>
#include <memory>
#include <vector>

#include "ops/common/cpu/parallel.h"
#include "ops/voxel/cpu/loops.h"
#include "ops/voxel/kernels.h"

namespace sceneops::voxel_ops {
namespace cpu {
namespace {

constexpr Cell kNoCell{-1, -1, -1};

class VoxelTable {
 public:
  struct Entry {
    Cell cell = kNoCell;
    int voxel = -1;
  };

  explicit VoxelTable(int64_t most_voxels) {
    // A cloud may have far fewer voxels than points, so a larger table is only grown into.
    constexpr int64_t kMostAtFirst = 1 << 18;
    resize(std::bit_ceil<uint64_t>(2 * lesser(most_voxels, kMostAtFirst)));
  }

  void prefetch(const Cell& cell) const { __builtin_prefetch(&entries_[home(cell)]); }

  // The cell's entry, or the free one where it belongs.
  Entry& find(const Cell& cell) {
    size_t index = home(cell);
    while (entries_[index].voxel >= 0 && entries_[index].cell != cell) {
      index = (index + 1) & (entries_.size() - 1);
    }
    return entries_[index];
  }

  void reserve(size_t voxels) {
    if (2 * voxels > entries_.size()) resize(2 * entries_.size());
  }

 private:
  size_t home(const Cell& cell) const {
    const uint64_t mixed = cell.x * uint64_t{0x9e3779b97f4a7c15} +
                           cell.y * uint64_t{0xc2b2ae3d27d4eb4f} +
                           cell.z * uint64_t{0x165667b19e3779f9};
    return (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93 >> shift_;
  }

  void resize(size_t size) {
    const std::vector<Entry> old = std::exchange(entries_, std::vector<Entry>(size));
    shift_ = 64 - std::countr_zero(size);
    for (const Entry& entry : old) {
      if (entry.voxel >= 0) find(entry.cell) = entry;
    }
  }

  std::vector<Entry> entries_;
  int shift_ = 0;
};

// Returns the number of voxels.
int number_voxels(const Cell* cells, int length, int64_t cloud, const Assignment& to) {
  constexpr int kAhead = 12;
  const int64_t first_row = cloud * to.max_voxels;
  int64_t* const point_to_voxel = to.point_to_voxel + cloud * length;
  int64_t* const places = to.places + cloud * length;
  VoxelTable table(lesser<int64_t>(to.max_voxels, length));
  int count = 0;
  for (int point = 0; point < length; ++point) {
    table.prefetch(cells[lesser(point + kAhead, length - 1)]);
    const Cell cell = cells[point];
    int voxel = cell.z < 0 ? -1 : table.find(cell).voxel;
    if (voxel < 0 && cell.z >= 0 && count < to.max_voxels) {
      voxel = count++;
      table.reserve(count);
      table.find(cell) = {cell, voxel};
      to.coors[first_row + voxel] = cell;
      to.num_points[first_row + voxel] = 0;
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

template <>
void CpuKernels::locate(c10::Device /*device*/, const Clouds& clouds, Cell* cells) {
  const auto locate = cpu::loops(clouds.points.element_bytes).locate;
  parallel_ranges(clouds.points.rows, 4,
                  [&](int64_t begin, int64_t end) { locate(clouds, begin, end, cells + begin); });
}

template <>
void CpuKernels::assign(c10::Device device, const Clouds& clouds, const Assignment& assignment) {
  const auto cells = std::make_unique_for_overwrite<Cell[]>(clouds.points.rows);
  locate(device, clouds, cells.get());
  parallel_ranges(clouds.count(), int64_t{16} * clouds.length, [&](int64_t begin, int64_t end) {
    for (int64_t cloud = begin; cloud < end; ++cloud) {
      assignment.counts[cloud] =
          cpu::number_voxels(&cells[cloud * clouds.length], clouds.length, cloud, assignment);
    }
  });
}

template <>
int CpuKernels::assign_one(c10::Device device, const Clouds& cloud, const Assignment& assignment,
                           c10::function_ref<void()> queue_more) {
  int count = 0;
  Assignment counted = assignment;
  counted.counts = &count;
  assign(device, cloud, counted);
  queue_more();
  return count;
}

}  // namespace sceneops::voxel_ops
