// An occupancy bitmap of the live blocks, with their bounding box. A ray tests a block at every
// step, and hash lookups, whose lengths differ from lane to lane, would take most of its time.

#pragma once

#include "ops/grid/reconstruction/volume.h"

namespace sceneops::grid_ops {

// Built for each call. It starts as zeros, and is filled with max and OR alone.
struct Occupancy {
  // Coordinates wrap around. If the blocks span more than this, a set bit only means "ask the map".
  static constexpr int kSide = 128;
  static constexpr int kWordBits = 32;
  static constexpr int kLimits = 2 * kAxes;

  // The box: each axis's greatest coordinate, then its least. Both are encoded so that an unsigned
  // max extends the box.
  uint64_t limits[kLimits];
  uint32_t words[kSide * kSide * kSide / kWordBits];

  SCENEOPS_INLINE static uint64_t limit_of(const BlockCoord& coord, int limit) {
    return static_cast<uint64_t>(coord.block[limit % kAxes]) ^ code_of(limit);
  }

  SCENEOPS_INLINE int64_t coordinate(int limit) const {
    return static_cast<int64_t>(limits[limit] ^ code_of(limit));
  }

  // The part of a block's bit index that one coordinate sets. The axes' two low bits come first, so
  // a word holds 4 x 4 x 2 blocks, and a ray in any direction stays in it for some steps.
  SCENEOPS_INLINE static constexpr uint32_t bits_along(int axis, int64_t coordinate) {
    static_assert(kSide == 4 << 5);
    const uint32_t wrapped = static_cast<uint32_t>(coordinate) % kSide;
    return wrapped % 4 << 2 * axis | wrapped / 4 << (2 * kAxes + 5 * axis);
  }

  SCENEOPS_INLINE static uint32_t bit_of(const BlockCoord& coord) {
    return bits_along(0, coord.block[0]) | bits_along(1, coord.block[1]) |
           bits_along(2, coord.block[2]);
  }

 private:
  SCENEOPS_INLINE static uint64_t code_of(int limit) {
    return limit < kAxes ? uint64_t{1} << 63 : ~(uint64_t{1} << 63);
  }
};

struct OccupancyParams {
  Volume volume;
  Occupancy* occupancy;
};

// Reads a filled Occupancy.
class LiveBlocks {
 public:
  SCENEOPS_INLINE explicit LiveBlocks(const OccupancyParams& params)
      : finder_(params.volume), words_(params.occupancy->words) {
    for (int axis = 0; axis < kAxes; ++axis) {
      greatest.block[axis] = params.occupancy->coordinate(axis);
      least.block[axis] = params.occupancy->coordinate(kAxes + axis);
      are_bits_exact_ &= from_least(greatest, axis) < Occupancy::kSide;
    }
  }

  SCENEOPS_INLINE bool is_empty() const { return least.block[0] > greatest.block[0]; }
  // Whether a set bit always means a live block, for blocks inside the bounding box.
  SCENEOPS_INLINE bool are_bits_exact() const { return are_bits_exact_; }
  SCENEOPS_INLINE uint32_t word(uint32_t index) const { return words_[index]; }

  SCENEOPS_INLINE bool contains(const BlockCoord& coord) const {
    const uint32_t bit = Occupancy::bit_of(coord);
    const bool is_set = (words_[bit / Occupancy::kWordBits] >> bit % Occupancy::kWordBits & 1) != 0;
    if (!are_bits_exact_) return is_set && finder_.find(coord) != kNoIndex;
    const uint64_t furthest = from_least(coord, 0) | from_least(coord, 1) | from_least(coord, 2);
    return is_set & coord.is_finite & (furthest < Occupancy::kSide);
  }

  BlockCoord least{};
  BlockCoord greatest{};

 private:
  SCENEOPS_INLINE uint64_t from_least(const BlockCoord& coord, int axis) const {
    return static_cast<uint64_t>(coord.block[axis]) - static_cast<uint64_t>(least.block[axis]);
  }

  BlockFinder finder_;
  const uint32_t* words_;
  bool are_bits_exact_ = true;
};

}  // namespace sceneops::grid_ops
