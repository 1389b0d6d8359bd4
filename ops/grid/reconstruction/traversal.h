// Exact traversal of the blocks along a ray: a 3-D DDA in fixed point. Both devices share it, so
// they agree on every t.

#pragma once

#include "ops/grid/reconstruction/occupancy.h"

namespace sceneops::grid_ops {

template <class Real>
SCENEOPS_INLINE Real magnitude(Real value) {
  return max(value, -value);
}

template <class Real>
struct TimeRange {
  Real begin;
  Real end;

  SCENEOPS_INLINE bool is_empty() const { return !(begin < end); }
};

// A ray in units of blocks.
struct Line {
  // Keeps every time of a traversal finite. An axis with a longer period counts as not moving.
  static constexpr double kMaxPeriod = 0x1p900;

  double origin[kAxes];
  double direction[kAxes];
  double period[kAxes];  // The time to cross one block: 1 / direction, or infinity.

  // The time that a block takes along the fastest axis.
  SCENEOPS_INLINE double min_period() const {
    return min(magnitude(period[0]), min(magnitude(period[1]), magnitude(period[2])));
  }

  SCENEOPS_INLINE double at(int axis, double t) const { return origin[axis] + t * direction[axis]; }

  // At -t it is where this one is at t.
  SCENEOPS_INLINE Line reversed() const {
    return {{origin[0], origin[1], origin[2]},
            {-direction[0], -direction[1], -direction[2]},
            {-period[0], -period[1], -period[2]}};
  }

  // Slab test: the part of the range inside the box of blocks from `least` to `greatest`,
  // inclusive.
  SCENEOPS_INLINE TimeRange<double> clipped(TimeRange<double> range, const BlockCoord& least,
                                            const BlockCoord& greatest) const {
    bool misses = range.is_empty();
    SCENEOPS_UNROLL
    for (int axis = 0; axis < kAxes; ++axis) {
      const double to_low = static_cast<double>(least.block[axis]) - origin[axis];
      const double to_high = static_cast<double>(greatest.block[axis]) + 1 - origin[axis];
      if (direction[axis] == 0) {
        misses |= to_low > 0 || to_high <= 0;
      } else {
        const bool rises = direction[axis] > 0;
        range.begin = max(range.begin, (rises ? to_low : to_high) * period[axis]);
        range.end = min((rises ? to_high : to_low) * period[axis], range.end);
      }
    }
    return misses ? TimeRange<double>{} : range;
  }
};

// Finds the times at which a line with a non-zero direction enters and leaves live blocks. It goes
// in legs of at most kLegBlocks blocks. Each restarts the DDA from the line, so rounding errors do
// not accumulate, and counts time in integer ticks.
class Traversal {
 public:
  SCENEOPS_INLINE Traversal(const Volume& volume, const LiveBlocks& blocks, const Line& line,
                            TimeRange<double> range)
      : volume_(volume), blocks_(blocks), line_(line), rest_(range) {}

  // Writes up to `most` more times, alternately an entry and an exit, and returns their number. It
  // is less than `most` only at the end of the range.
  SCENEOPS_INLINE int find_crossings(double* times, int most) {
    int count = 0;
    while (count < most && (now_ < last_ || start_leg())) {
      do {
        const int64_t next = min(next_[0], min(next_[1], next_[2]));
        if (is_live_until(next) != is_inside_) {
          is_inside_ = !is_inside_;
          times[count++] = time_at(now_);
        }
        now_ = next;
        SCENEOPS_UNROLL
        for (int axis = 0; axis < kAxes; ++axis) {
          // A mask, since a branch here could not be predicted.
          const int64_t moves = -static_cast<int64_t>(next_[axis] == next);
          next_[axis] += periods_[axis] & moves;
          bits_[axis] = (bits_[axis] + (steps_[axis] & static_cast<uint32_t>(moves))) &
                        Occupancy::bits_along(axis, -1);
        }
      } while (now_ < last_ && count < most);
    }
    if (count < most && is_inside_) {
      is_inside_ = false;
      times[count++] = rest_.begin;
    }
    return count;
  }

 private:
  // The fastest axis takes kBlockTicks for a block, so a leg's ticks fit int64 with room to spare.
  static constexpr double kBlockTicks = 0x1p48;
  static constexpr double kLegBlocks = 0x1p12;
  static constexpr double kNever = 0x1p62;

  SCENEOPS_INLINE static int64_t to_integer(double value) {
    return static_cast<int64_t>(max(min(value, +kNever), -kNever));
  }

  SCENEOPS_INLINE double time_at(int64_t ticks) const {
    return min(start_ + static_cast<double>(ticks) * tick_, rest_.begin);
  }

  SCENEOPS_INLINE bool start_leg() {
    const double period = line_.min_period();
    const bool is_long = rest_.end - rest_.begin > period * volume_.table.capacity;
    if (last_ > 0 && !is_inside_ && is_long) skip_empty_space();
    start_ = rest_.begin;
    rest_.begin = min(start_ + kLegBlocks * period, rest_.end);
    if (!(start_ < rest_.begin)) return false;
    tick_ = period / kBlockTicks;
    const double rate = 1 / tick_;
    now_ = 0;
    last_ = max<int64_t>(to_integer((rest_.begin - start_) * rate), 1);
    SCENEOPS_UNROLL
    for (int axis = 0; axis < kAxes; ++axis) {
      const bool falls = line_.direction[axis] < 0;
      const double position = line_.at(axis, start_);
      const double block = falls ? ceil(position) - 1 : floor(position);
      const double ticks = magnitude(line_.period[axis]) * rate;
      next_[axis] = to_integer((falls ? position - block : block + 1 - position) * ticks);
      periods_[axis] = to_integer(min(ticks, kNever / 2));
      bits_[axis] = Occupancy::bits_along(axis, to_integer(block));
      // With the other axes' bits set, a carry passes over them.
      steps_[axis] = Occupancy::bits_along(axis, falls ? -1 : 1) | ~Occupancy::bits_along(axis, -1);
    }
    return true;
  }

  // With more blocks ahead than the map holds, it is quicker to test the line against each live
  // one.
  SCENEOPS_INLINE void skip_empty_space() {
    double first = rest_.end;
    for (int index = 0; index < volume_.table.capacity; ++index) {
      if (!volume_.is_live(index)) continue;
      const BlockCoord coord = volume_.coord_of(index);
      const TimeRange<double> inside = line_.clipped(rest_, coord, coord);
      if (!inside.is_empty()) first = min(inside.begin, first);
    }
    rest_.begin = first;
  }

  // Whether the current block, which the line leaves at the tick `next`, is live.
  SCENEOPS_INLINE bool is_live_until(int64_t next) {
    const uint32_t bit = bits_[0] | bits_[1] | bits_[2];
    const uint32_t word_index = bit / Occupancy::kWordBits;
#ifdef __CUDA_ARCH__
    // Each lane's load is a cache access of its own, so a word is kept while the ray stays in it.
    if (word_index != word_index_) word_ = blocks_.word(word_index);
    word_index_ = word_index;
#else
    word_ = blocks_.word(word_index);
#endif
    const bool is_set = (word_ >> bit % Occupancy::kWordBits & 1) != 0;
    if (blocks_.are_bits_exact()) return is_set;
    if (!is_set) return false;
    const double middle = time_at(now_ + (min(next, last_) - now_) / 2);
    BlockCoord coord{};
    for (int axis = 0; axis < kAxes; ++axis) {
      coord.block[axis] = to_integer(floor(line_.at(axis, middle)));
    }
    return blocks_.contains(coord);
  }

  const Volume& volume_;
  const LiveBlocks& blocks_;
  Line line_;
  TimeRange<double> rest_;  // What follows this leg.
  bool is_inside_ = false;
  uint32_t word_ = 0;
  [[maybe_unused]] uint32_t word_index_ = ~0U;

  // The leg, in ticks from its start.
  double start_ = 0;
  double tick_ = 0;
  int64_t now_ = 0;
  int64_t last_ = 0;
  int64_t next_[kAxes] = {};  // When each axis next crosses a block's face.
  int64_t periods_[kAxes] = {};
  uint32_t bits_[kAxes] = {};  // Each axis's part of the block's bit index.
  uint32_t steps_[kAxes] = {};
};

}  // namespace sceneops::grid_ops
