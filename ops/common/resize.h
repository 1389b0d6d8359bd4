// Bilinear resizing, as torch's interpolate does it without align_corners or antialiasing.

#pragma once

#include <cstdint>

#include "ops/common/portable.h"

namespace sceneops {

// The two source pixels that a target pixel blends along one axis.
template <class T>
struct Taps {
  int64_t low;
  int64_t high;
  T weight;  // Of `high`.

  SCENEOPS_INLINE T blend(T at_low, T at_high) const {
    return (1 - weight) * at_low + weight * at_high;
  }
};

template <class T>
SCENEOPS_INLINE Taps<T> taps_of(int64_t position, int64_t source_size, int64_t target_size) {
  const T step = static_cast<T>(source_size) / static_cast<T>(target_size);
  const T centre = max(step * (static_cast<T>(position) + T{0.5}) - T{0.5}, T{0});
  const int64_t low = min(static_cast<int64_t>(centre), source_size - 1);
  return {low, min(low + 1, source_size - 1), centre - static_cast<T>(low)};
}

}  // namespace sceneops
