// Maps a cloud's points to the cells of a grid, and on to the Hilbert keys by which a BVH sorts
// them. Only speed depends on it.

#pragma once

#include <cstdint>

#include "ops/common/spatial/hilbert.h"
#include "ops/common/spatial/points.h"

namespace sceneops::spatial {

// A grid is fitted to this many samples. Along each axis, those from the low rank to the high rank
// are the cloud's bulk, and the rest may be outliers.
constexpr int kSamples = 32;
constexpr int kLowSample = 4;
constexpr int kHighSample = kSamples - 1 - kLowSample;

SCENEOPS_INLINE int sample_index(int sample, int length) {
  // Multiples of the golden ratio do not alias with a regular layout of the points.
  return static_cast<int>(uint64_t{sample * 0x9e3779b9U} * length >> 32);
}

// Keeps samples sortable.
template <class T>
SCENEOPS_INLINE T finite_or_zero(T value) {
  return value * 0 == 0 ? value : 0;
}

SCENEOPS_INLINE constexpr int hilbert_key_bits(int64_t dims) {
  return dims == 3 ? 39 : 36;
}

// A grid centred on a cloud's bulk. One fitted to the bounding box would put the whole bulk into a
// few cells if there were an outlier. For the same reason it skips a wide gap within the bulk.
template <class T>
struct Quantizer {
  struct Axis {
    T centre;
    T gap_start;
    T gap;
  };

  Axis axes[kBvhDims] = {};
  T spread = 0;  // The width of the bulk without its gap, along the longest axis.
  T extent = 0;  // The width of all the samples, for a bulk that is a single point.

  // ranked(i) is the i-th smallest sample along the axis.
  template <class Ranked>
  SCENEOPS_INLINE void fit_axis(int axis, Ranked ranked) {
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

  SCENEOPS_INLINE T scale() const { return spread > 0 ? spread : extent > 0 ? extent : 1; }

  SCENEOPS_INLINE uint64_t hilbert_key(const T* point, int64_t dims) const {
    if (dims == 3) {
      uint32_t cell[] = {cell_along<3>(point, 0), cell_along<3>(point, 1), cell_along<3>(point, 2)};
      return hilbert_index(cell, hilbert_key_bits(3) / 3);
    }
    if (dims == 1) return cell_along<2>(point, 0);
    uint32_t cell[] = {cell_along<2>(point, 0), cell_along<2>(point, 1)};
    return hilbert_index(cell, hilbert_key_bits(2) / 2);
  }

 private:
  // Cells are equal out to `spread` from the centre, and double in size in each of seven further
  // bands. A float's exponent and leading mantissa bits count them so.
  template <int kDims>
  SCENEOPS_INLINE uint32_t cell_along(const T* point, int axis) const {
    constexpr int kBits = hilbert_key_bits(kDims) / kDims;
    constexpr int kBandBits = kBits - 4;
    constexpr uint32_t kMiddle = 1 << (kBits - 1);
    const T unit = scale();
    const auto [centre, gap_start, gap] = axes[axis];
    const bool is_past_gap = gap > unit && point[axis] > gap_start + gap / 2;
    const T offset = point[axis] - centre - (is_past_gap ? gap - unit : 0);
    const float scaled = fabsf(static_cast<float>(offset / unit)) + 1;
    const uint32_t steps = min((bits_of(scaled) - bits_of(1.F)) >> (23 - kBandBits), kMiddle - 1);
    return offset < 0 ? kMiddle - 1 - steps : kMiddle + steps;
  }
};

}  // namespace sceneops::spatial
