// Batches of point clouds, and the distance arithmetic that every search shares, so that all of
// them give the same bits.

#pragma once

#include <climits>
#include <cmath>

#include "ops/common/bits.h"

namespace sceneops::spatial {

// A BVH serves up to this many dimensions. It pads points that have fewer with zeros.
constexpr int kBvhDims = 3;

// A contiguous (batch, size, dims) tensor of points.
struct Clouds {
  const void* points;
  const int64_t* lengths;  // Null if every cloud is full.
  int size;

  // Clamped, since lengths are not checked while a CUDA graph is captured.
  SCENEOPS_INLINE int length(int64_t cloud) const {
    return lengths ? static_cast<int>(min<int64_t>(max<int64_t>(lengths[cloud], 0), size)) : size;
  }

  template <class T>
  SCENEOPS_INLINE const T* point(int64_t cloud, int index, int64_t dims) const {
    return static_cast<const T*>(points) + (cloud * size + index) * dims;
  }
};

// A distance starts at zero and adds the axes in order. Each step rounds monotonically, so the
// distance to a bounding box is an exact lower bound for the points in it.
template <int kNorm, class T>
SCENEOPS_INLINE T add_axis(T sum, T difference) {
  if constexpr (sizeof(T) == sizeof(float)) {
    return kNorm == 2 ? fmaf(difference, difference, sum) : sum + fabsf(difference);
  } else {
    return kNorm == 2 ? fma(difference, difference, sum) : sum + fabs(difference);
  }
}

// A distance's bits as an integer. It sorts as the distance does, with every NaN equal and last.
template <class T>
using Key = std::make_signed_t<BitsOf<T>>;

template <class T>
constexpr Key<T> kNanKey = static_cast<Key<T>>(sizeof(T) == 4 ? 0x7fc00000 : 0x7ff8000000000000);

template <class T>
SCENEOPS_INLINE Key<T> key_of(T distance) {
  return static_cast<Key<T>>(min<BitsOf<T>>(bits_of(distance), kNanKey<T>));
}

constexpr int kNoPoint = INT_MAX;

// Neighbours sort by distance, and then by index.
template <class T>
struct Neighbour {
  Key<T> key;
  int index;

  // Sorts after every real neighbour.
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

}  // namespace sceneops::spatial
