// The arithmetic that every search shares, so that all give the same bits.

#pragma once

#include <climits>
#include <cmath>

#include "ops/common/bits.h"

namespace sceneops::chamfer_ops {

// A distance starts at zero and takes the axes in order. Rounding never reverses an order here, so
// smaller differences give a lower bound that is exact.
template <int kNorm, class T>
SCENEOPS_INLINE T add_axis(T sum, T difference) {
  if constexpr (sizeof(T) == sizeof(float)) {
    return kNorm == 2 ? fmaf(difference, difference, sum) : sum + fabsf(difference);
  } else {
    return kNorm == 2 ? fma(difference, difference, sum) : sum + fabs(difference);
  }
}

// An integer that orders distances, with every NaN alike and last.
template <class T>
using Key = std::make_signed_t<BitsOf<T>>;

template <class T>
constexpr Key<T> kNanKey = static_cast<Key<T>>(sizeof(T) == 4 ? 0x7fc00000 : 0x7ff8000000000000);

template <class T>
SCENEOPS_INLINE Key<T> key_of(T distance) {
  return static_cast<Key<T>>(min<BitsOf<T>>(bits_of(distance), kNanKey<T>));
}

constexpr int kNoPoint = INT_MAX;

template <class T>
struct Neighbour {
  Key<T> key;
  int index;

  // After every real one.
  SCENEOPS_INLINE static constexpr Neighbour none() { return {kNanKey<T> + 1, kNoPoint}; }

  // Without branches, which would cost a GPU several times as much.
  SCENEOPS_INLINE bool operator<(const Neighbour& other) const {
    if constexpr (sizeof(T) == sizeof(float)) {
      return packed() < other.packed();
    } else {
      return (key < other.key) | ((key == other.key) & (index < other.index));
    }
  }

 private:
  SCENEOPS_INLINE int64_t packed() const {
    return static_cast<int64_t>(static_cast<uint64_t>(key) << 32 | static_cast<unsigned>(index));
  }
};

// The derivative of add_axis by the difference. At zero the L1 slope is -1, as in PyTorch3D.
template <class T>
SCENEOPS_INLINE T slope(int norm, T difference) {
  return norm == 2 ? 2 * difference : difference > 0 ? T{1} : T{-1};
}

}  // namespace sceneops::chamfer_ops
