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

// Where a cloud's bulk lies. Outliers do not spoil it, as they would a bounding box.
template <class T>
struct Frame {
  T centre[kTreeDims] = {};
  T spread = 0;
  T extent = 0;

  // From samples of one axis: the least, those of the two ranks above, and the greatest.
  SCENEOPS_INLINE void add_axis(int axis, T least, T low, T high, T greatest) {
    centre[axis] = low / 2 + high / 2;
    spread = greater(spread, high - low);
    extent = greater(extent, greatest - least);
  }

  SCENEOPS_INLINE uint64_t curve_index(const T* point, int64_t dims) const {
    if (dims == 3) {
      uint32_t cell[] = {step<3>(point[0] - centre[0]), step<3>(point[1] - centre[1]),
                         step<3>(point[2] - centre[2])};
      return hilbert_index(cell);
    }
    if (dims == 1) return step<2>(point[0] - centre[0]);
    uint32_t cell[] = {step<2>(point[0] - centre[0]), step<2>(point[1] - centre[1])};
    return hilbert_index(cell);
  }

 private:
  // Even steps out to the spread, and twice as long ones in each of seven further bands.
  template <int kDims>
  SCENEOPS_INLINE uint32_t step(T offset) const {
    constexpr int kBits = curve_bits(kDims) / kDims;
    constexpr int kBandBits = kBits - 4;
    constexpr uint32_t kMiddle = 1 << (kBits - 1);
    const T unit = spread > 0 ? spread : extent > 0 ? extent : 1;
    const float reach = fabsf(static_cast<float>(offset / unit)) + 1;
    const uint32_t steps = lesser((bits_of(reach) - bits_of(1.F)) >> (23 - kBandBits), kMiddle - 1);
    return offset < 0 ? kMiddle - 1 - steps : kMiddle + steps;
  }
};

}  // namespace sceneops::chamfer_ops
