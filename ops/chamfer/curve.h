// An order that brings near points together. Only speed depends on it.

#pragma once

#include <cstdint>

#include "ops/chamfer/distance.h"

namespace sceneops::chamfer_ops {

// Trees serve up to so many dimensions, and give a point with fewer zeros for the rest.
constexpr int kTreeDims = 3;

// The points that a frame is taken from, and the ranks among them that bound the bulk of a cloud.
constexpr int kSamples = 32;
constexpr int kLowSample = 4;
constexpr int kHighSample = kSamples - 1 - kLowSample;

SCENEOPS_INLINE int sample_index(int sample, int length) {
  // Multiples of the golden ratio fall in step with no regular layout.
  return static_cast<int>(uint64_t{sample * 0x9e3779b9U} * length >> 32);
}

// Not finite counts as zero, which keeps samples in a total order.
template <class T>
SCENEOPS_INLINE T finite_or_zero(T value) {
  return value * 0 == 0 ? value : 0;
}

SCENEOPS_INLINE constexpr int curve_bits(int64_t dims) {
  return dims == 3 ? 39 : 36;
}

// The place on a Hilbert curve, whose runs are more compact than a Morton curve's. Each level turns
// and mirrors the lower bits, and the interleaved result is a Gray code (Skilling, 2004).
template <int kDims>
SCENEOPS_INLINE uint64_t hilbert_index(uint32_t (&cell)[kDims]) {
  uint64_t index = 0;
  for (int bit = curve_bits(kDims) / kDims - 1; bit >= 0; --bit) {
    const uint32_t lower = (1U << bit) - 1;
    uint32_t digit = 0;
    for (int axis = 0; axis < kDims; ++axis) {
      const uint32_t is_high = cell[axis] >> bit & 1;
      const uint32_t exchanged = (cell[0] ^ cell[axis]) & lower & (is_high - 1);
      cell[0] ^= exchanged | (lower & (0 - is_high));
      cell[axis] ^= exchanged;
      digit = digit << 1 | is_high;
    }
    index = index << kDims | digit;
  }
  for (int shift = 1; shift < 64; shift *= 2) index ^= index >> shift;
  return index;
}

// Where a cloud's bulk lies. Outliers do not spoil it, as they would a bounding box, and a wide gap
// between two parts of the bulk is narrowed, so that neither shrinks into one cell.
template <class T>
struct Frame {
  struct Axis {
    T centre;
    T gap_start;
    T gap;
  };

  Axis axes[kTreeDims] = {};
  T spread = 0;  // Of the bulk without its gap, along the longest axis.
  T extent = 0;

  // ranked(i) is the i-th least sample along the axis.
  template <class Ranked>
  SCENEOPS_INLINE void add_axis(int axis, Ranked ranked) {
    const T low = ranked(kLowSample);
    Axis found{low, low, 0};
    T high = low;
    for (int rank = kLowSample + 1; rank <= kHighSample; ++rank) {
      const T next = ranked(rank);
      if (next - high > found.gap) found = {low, high, next - high};
      high = next;
    }
    const T width = high - low - found.gap;
    found.centre += width / 2;
    axes[axis] = found;
    spread = max(spread, width);
    extent = max(extent, ranked(kSamples - 1) - ranked(0));
  }

  SCENEOPS_INLINE uint64_t curve_index(const T* point, int64_t dims) const {
    if (dims == 3) {
      uint32_t cell[] = {step<3>(point, 0), step<3>(point, 1), step<3>(point, 2)};
      return hilbert_index(cell);
    }
    if (dims == 1) return step<2>(point, 0);
    uint32_t cell[] = {step<2>(point, 0), step<2>(point, 1)};
    return hilbert_index(cell);
  }

 private:
  // Even steps out to the spread, and twice as long ones in each of seven further bands.
  template <int kDims>
  SCENEOPS_INLINE uint32_t step(const T* point, int axis) const {
    constexpr int kBits = curve_bits(kDims) / kDims;
    constexpr int kBandBits = kBits - 4;
    constexpr uint32_t kMiddle = 1 << (kBits - 1);
    const T unit = spread > 0 ? spread : extent > 0 ? extent : 1;
    const auto [centre, gap_start, gap] = axes[axis];
    const bool is_past_gap = gap > unit && point[axis] > gap_start + gap / 2;
    const T offset = point[axis] - centre - (is_past_gap ? gap - unit : 0);
    const float reach = fabsf(static_cast<float>(offset / unit)) + 1;
    const uint32_t steps = min((bits_of(reach) - bits_of(1.F)) >> (23 - kBandBits), kMiddle - 1);
    return offset < 0 ? kMiddle - 1 - steps : kMiddle + steps;
  }
};

}  // namespace sceneops::chamfer_ops
