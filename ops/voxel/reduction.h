// The order in which a voxel's points are reduced, which both devices follow.
//
// From the voxel's first point on, each 32 points form a run of level 1, each 32 of those a run of
// level 2, and so on. Levels are reduced one after another, so a voxel that holds most points is
// shared among all threads, and a float32 sum stays accurate. The order depends on that voxel
// alone.

#pragma once

#include <cmath>
#include <cstdint>

#include "ops/common/accessor.h"

namespace sceneops::voxel_ops {

enum class Reduction : uint8_t { kSum, kMean, kMax };

constexpr int kRunBits = 5;

// A grouping that the caller may have altered, so no entry is trusted.
struct Groups {
  const int64_t* point_to_voxel;
  const int64_t* order;
  const int64_t* offsets;
  int points;
  int voxels;

  SCENEOPS_INLINE int voxel_of(int64_t point) const { return valid(point_to_voxel[point], voxels); }
  SCENEOPS_INLINE int point_at(int position) const { return valid(order[position], points); }

  SCENEOPS_INLINE Span members(int64_t voxel) const {
    const int begin = clamped(offsets[voxel], 0);
    return {begin, clamped(offsets[voxel + 1], begin)};
  }

  // Runs of a level never overlap, so each has a slot of its own: its start over its length.
  SCENEOPS_INLINE int slots_at(int level) const {
    return static_cast<int>(int64_t{points} >> kRunBits * level);
  }

  SCENEOPS_INLINE int slots_below(int level) const {
    int slots = 0;
    for (int lower = 1; lower < level; ++lower) slots += slots_at(lower);
    return slots;
  }

  SCENEOPS_INLINE int levels() const {
    int level = 0;
    while (slots_at(level + 1) > 0) ++level;
    return level;
  }

  // Empty if no run has this slot. It is written all the same, as an altered grouping may read it.
  SCENEOPS_INLINE Span run_in(int level, int slot) const {
    const int length = 1 << kRunBits * level;
    const int covered = slot * length + length - 1;
    const int point = point_at(covered);
    const int voxel = point < 0 ? -1 : voxel_of(point);
    if (voxel < 0) return {};
    const Span all = members(voxel);
    const int begin = covered - ((covered - all.begin) & (length - 1));
    return begin >= all.begin && length <= all.end - begin ? Span{begin, begin + length} : Span{};
  }

 private:
  SCENEOPS_INLINE static int valid(int64_t index, int size) {
    return is_inside(index, size) ? static_cast<int>(index) : -1;
  }

  SCENEOPS_INLINE int clamped(int64_t position, int least) const {
    return static_cast<int>(min<int64_t>(max<int64_t>(position, least), points));
  }
};

// One step of a reduction: the runs of a level into their slots, or with level 0 the voxels.
struct ReductionStep {
  Groups groups;
  Reduction reduction;
  Matrix feats;
  void* runs;  // A row for each slot of each level, in float32 or float64.
  void* voxel_feats;
  int level;

  SCENEOPS_INLINE int items() const { return level > 0 ? groups.slots_at(level) : groups.voxels; }

  SCENEOPS_INLINE Span span_of(int item) const {
    return level > 0 ? groups.run_in(level, item) : groups.members(item);
  }

  // Calls add_runs(first row, count) for the finished runs that make up most of the span, and
  // returns the rest.
  template <class AddRuns>
  SCENEOPS_INLINE Span take_runs(Span span, AddRuns add_runs) const {
    if (span.size() >> kRunBits == 0) return span;
    for (int lower = level > 0 ? level - 1 : groups.levels(); lower > 0; --lower) {
      const int bits = kRunBits * lower;
      const int count = span.size() >> bits;
      add_runs(groups.slots_below(lower) + (span.begin >> bits), count);
      span.begin += count << bits;
    }
    return span;
  }
};

// Calls run(step) for each step in turn.
template <class Run>
void for_each_step(ReductionStep step, const Run& run) {
  for (step.level = 1; step.level <= step.groups.levels(); ++step.level) run(step);
  step.level = 0;
  run(step);
}

// Value is a scalar or a vector. The maximum skips NaN.
template <bool kIsMax, class Value>
SCENEOPS_INLINE Value reduction_start() {
  return kIsMax ? Value{} - INFINITY : Value{};
}

template <bool kIsMax, class Value>
SCENEOPS_INLINE Value reduced(Value total, Value value) {
  if constexpr (kIsMax) {
    return value > total ? value : total;
  } else {
    return total + value;
  }
}

}  // namespace sceneops::voxel_ops
