// Whether a block is live, from one bit. A traversal asks at every step, and searches of the map,
// whose lengths differ from lane to lane, would take most of its time.

#pragma once

#include "ops/grid/reconstruction/volume.h"

namespace sceneops::grid_ops::reconstruction {

// Built for each call, from zeros, by taking maxima and setting bits.
struct Occupancy {
  // Coordinates wrap around, so in a larger box a set bit only says that the map is worth asking.
  static constexpr int kSide = 128;
  static constexpr int kWordBits = 32;
  static constexpr int kLimits = 2 * kAxes;

  // For each axis the greatest coordinate, and then the least, coded so that more is further out.
  uint64_t limits[kLimits];
  uint32_t words[kSide * kSide * kSide / kWordBits];

  SCENEOPS_INLINE static uint64_t limit_of(const BlockPlace& place, int limit) {
    return static_cast<uint64_t>(place.block[limit % kAxes]) ^ code_of(limit);
  }

  SCENEOPS_INLINE int64_t coordinate(int limit) const {
    return static_cast<int64_t>(limits[limit] ^ code_of(limit));
  }

  // A coordinate's share of a bit's number. The axes' two low bits come first, so that a word holds
  // 4 x 4 x 2 blocks, and a ray in any direction stays in it for some steps.
  SCENEOPS_INLINE static constexpr uint32_t bits_along(int axis, int64_t coordinate) {
    static_assert(kSide == 4 << 5);
    const uint32_t wrapped = static_cast<uint32_t>(coordinate) % kSide;
    return wrapped % 4 << 2 * axis | wrapped / 4 << (2 * kAxes + 5 * axis);
  }

  SCENEOPS_INLINE static uint32_t bit_of(const BlockPlace& place) {
    return bits_along(0, place.block[0]) | bits_along(1, place.block[1]) |
           bits_along(2, place.block[2]);
  }

 private:
  SCENEOPS_INLINE static uint64_t code_of(int limit) {
    return limit < kAxes ? uint64_t{1} << 63 : ~(uint64_t{1} << 63);
  }
};

struct OccupancyJob {
  Volume volume;
  Occupancy* occupancy;
};

class LiveBlocks {
 public:
  SCENEOPS_INLINE explicit LiveBlocks(const OccupancyJob& job)
      : finder_(job.volume), words_(job.occupancy->words) {
    for (int axis = 0; axis < kAxes; ++axis) {
      greatest.block[axis] = job.occupancy->coordinate(axis);
      least.block[axis] = job.occupancy->coordinate(kAxes + axis);
      are_bits_exact_ &= from_least(greatest, axis) < Occupancy::kSide;
    }
  }

  SCENEOPS_INLINE bool are_none() const { return least.block[0] > greatest.block[0]; }
  // Whether, inside the box around them, a set bit means a live block.
  SCENEOPS_INLINE bool are_bits_exact() const { return are_bits_exact_; }
  SCENEOPS_INLINE uint32_t word(uint32_t index) const { return words_[index]; }

  SCENEOPS_INLINE bool contain(const BlockPlace& place) const {
    const uint32_t bit = Occupancy::bit_of(place);
    const bool is_set = (words_[bit / Occupancy::kWordBits] >> bit % Occupancy::kWordBits & 1) != 0;
    if (!are_bits_exact_) return is_set && finder_.find(place) != kNoIndex;
    const uint64_t furthest = from_least(place, 0) | from_least(place, 1) | from_least(place, 2);
    return is_set & place.is_finite & (furthest < Occupancy::kSide);
  }

  BlockPlace least{};
  BlockPlace greatest{};

 private:
  SCENEOPS_INLINE uint64_t from_least(const BlockPlace& place, int axis) const {
    return static_cast<uint64_t>(place.block[axis]) - static_cast<uint64_t>(least.block[axis]);
  }

  BlockFinder finder_;
  const uint32_t* words_;
  bool are_bits_exact_ = true;
};

}  // namespace sceneops::grid_ops::reconstruction
