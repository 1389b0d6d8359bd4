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

class ResizedAxis {
 public:
  ResizedAxis(int64_t source_size, int64_t target_size)
      : last_(source_size - 1),
        step_(static_cast<double>(source_size) / static_cast<double>(target_size)) {}

  template <class T>
  SCENEOPS_INLINE Taps<T> taps_of(int64_t position) const {
    const T centre =
        max(static_cast<T>(step_) * (static_cast<T>(position) + T{0.5}) - T{0.5}, T{0});
    const int64_t low = min(static_cast<int64_t>(centre), last_);
    return {low, min(low + 1, last_), centre - static_cast<T>(low)};
  }

 private:
  int64_t last_;
  double step_;
};

}  // namespace sceneops
