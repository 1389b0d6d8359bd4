// The sampling family's kernel entry points. Arguments have been checked, and no tensor is empty.

#pragma once

#include <cstdint>

#include "ops/common/accessor.h"
#include "ops/common/device.h"
#include "ops/common/spatial/points.h"

namespace sceneops::sampling_ops {

using namespace spatial;

constexpr int64_t kMaxPoints = int64_t{1} << 29;

enum class Source : uint8_t {
  kPoints,     // (B, N, D), with D at most kBvhDims
  kPlanes,     // (B, D, N)
  kDistances,  // (B, N, N)
};

// A point's distance to the nearest pick, as unsigned bits. It starts as infinity, so that a
// minimum ignores NaN, or as zero for a point that must not be picked.
template <class T>
using Gap = BitsOf<T>;

template <class T>
SCENEOPS_INLINE Gap<T> first_gap(bool is_eligible) {
  return is_eligible ? bits_of(static_cast<T>(INFINITY)) : 0;
}

// The gap of a group of points before the first pick. No bound on a distance prunes it.
template <class T>
constexpr Gap<T> kUnvisited = ~Gap<T>{0};

// The farthest point of a group.
template <class T>
struct Farthest {
  Gap<T> gap;
  int index;
};

struct FarthestParams : Clouds {
  Source source;
  int batch;
  int64_t dims;
  int element_bytes;
  int64_t count;
  int64_t* picks;

  // The picks that a cloud has points for.
  SCENEOPS_INLINE int wanted(int64_t cloud) const {
    return static_cast<int>(min<int64_t>(count, length(cloud)));
  }

  // Writes the first pick, and those after the `found` ones. `threads` share the work.
  SCENEOPS_INLINE void finish(int64_t cloud, int found, int thread, int threads) const {
    int64_t* const row = picks + cloud * count;
    const int last = wanted(cloud);
    if (thread == 0) row[0] = last > 0 ? 0 : -1;
    for (int64_t rank = found + thread; rank < count; rank += threads) {
      row[rank] = rank < last ? 0 : -1;
    }
  }

  // The next two serve kPlanes and kDistances.

  template <class T>
  SCENEOPS_INLINE const T* planes_of(int64_t cloud) const {
    return static_cast<const T*>(points) + cloud * dims * size;
  }

  template <class T>
  SCENEOPS_INLINE Gap<T> first_gap_in(const T* planes, int index) const {
    bool is_finite = true;
    for (int64_t axis = 0; axis < dims && source == Source::kPlanes; ++axis) {
      is_finite &= is_finite_number(planes[axis * size + index]);
    }
    return first_gap<T>(is_finite);
  }
};

// Rounding can leave a given distance just below zero.
template <class T>
SCENEOPS_INLINE Gap<T> given_gap(T distance) {
  return distance <= 0 ? 0 : bits_of(distance);
}

void pick_farthest(Cpu cpu, const FarthestParams& params);
void pick_farthest(const Gpu& gpu, const FarthestParams& params);

// On CUDA, features may be packed: channels-last, with room for a multiple of this many channels.
constexpr int kPackedChannels = 4;

// Links `count` values of each cloud and channel with `taps` points each.
struct LinkParams {
  Dtype dtype;  // Of the values. The CPU takes no half type.
  int64_t batch;
  int64_t channels;
  int64_t points;
  int64_t count;
  int64_t taps;
  const void* indices;  // (batch, count, taps)
  int index_bytes;
  const void* weights;  // Of that shape and the opmath type; null for ones.
  void* values;         // (batch, channels, count)
  Accessor features;    // Its columns are the points.
  bool is_packed;

  // -1 for none.
  SCENEOPS_INLINE int64_t point_at(int64_t tap) const {
    const int64_t index = index_bytes == 8 ? static_cast<const int64_t*>(indices)[tap]
                                           : static_cast<const int32_t*>(indices)[tap];
    return is_inside(index, points) ? index : -1;
  }

  template <class Real>
  SCENEOPS_INLINE Real weight_at(int64_t tap) const {
    return weights ? static_cast<const Real*>(weights)[tap] : 1;
  }
};

// Writes the values from the features.
void blend(Cpu cpu, const LinkParams& params);
void blend(const Gpu& gpu, const LinkParams& params);

// Adds the values to the features, which have the opmath type. On CUDA it uses atomics, and
// takes no float64.
void spread(Cpu cpu, const LinkParams& params);
void spread(const Gpu& gpu, const LinkParams& params);

}  // namespace sceneops::sampling_ops
