// Finds a cell's voxel. An entry takes four bytes, so that a large cloud's table stays in the
// cache: the voxel plus one, under as many bits of the hash as fit. The voxel's own cell confirms a
// match.

#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "ops/voxel/grid.h"

namespace sceneops::voxel_ops::cpu {

inline uint64_t hash_of(const Cell& cell) {
  const uint64_t mixed = cell.x * uint64_t{0x9e3779b97f4a7c15} +
                         cell.y * uint64_t{0xc2b2ae3d27d4eb4f} +
                         cell.z * uint64_t{0x165667b19e3779f9};
  return (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93;
}

class VoxelTable {
 public:
  struct Hit {
    size_t entry;  // The cell's, or the free one where it belongs.
    int voxel;     // Or -1.
  };

  // `coors` holds each voxel's cell by the time that it is added.
  VoxelTable(int64_t most_voxels, const Cell* coors)
      : coors_(coors), voxel_mask_((uint32_t{1} << std::bit_width<uint64_t>(most_voxels)) - 1) {
    // A cloud may have far fewer voxels than points, so a larger table is only grown into.
    constexpr int64_t kMostAtFirst = 1 << 18;
    reset(std::bit_ceil<uint64_t>(4 * min(most_voxels, kMostAtFirst)));
  }

  void prefetch(uint64_t hash) const { __builtin_prefetch(&entries_[hash >> shift_]); }

  Hit find(const Cell& cell, uint64_t hash) const {
    size_t entry = hash >> shift_;
    for (; entries_[entry] != 0; entry = (entry + 1) & (entries_.size() - 1)) {
      const uint32_t number = entries_[entry] ^ tag_of(hash);
      if (number <= voxel_mask_ && coors_[number - 1] == cell) {
        return {entry, static_cast<int>(number - 1)};
      }
    }
    return {entry, -1};
  }

  // Voxels come in order, each after its search has missed.
  void add(const Hit& miss, uint64_t hash, int voxel) {
    fill(miss.entry, hash, voxel);
    if (2 * static_cast<size_t>(voxel) >= entries_.size()) grow(voxel + 1);
  }

 private:
  uint32_t tag_of(uint64_t hash) const { return static_cast<uint32_t>(hash) & ~voxel_mask_; }

  void fill(size_t entry, uint64_t hash, int voxel) {
    entries_[entry] = tag_of(hash) | (voxel + 1);
  }

  void reset(size_t size) {
    entries_.assign(size, 0);
    shift_ = 64 - std::countr_zero(size);
  }

  void grow(int voxels) {
    constexpr int kAhead = 16;
    reset(4 * entries_.size());
    for (int voxel = 0; voxel < voxels; ++voxel) {
      prefetch(hash_of(coors_[min(voxel + kAhead, voxels - 1)]));
      const uint64_t hash = hash_of(coors_[voxel]);
      fill(find(coors_[voxel], hash).entry, hash, voxel);
    }
  }

  const Cell* coors_;
  uint32_t voxel_mask_;
  std::vector<uint32_t> entries_;
  int shift_ = 0;
};

}  // namespace sceneops::voxel_ops::cpu
