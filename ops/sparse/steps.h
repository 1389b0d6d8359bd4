// The work that both devices share. step(row, begin, end) does those columns of one row: a thread
// of the CPU takes whole rows, and a thread of a GPU one column. All arrays are contiguous.

#pragma once

#include <cstring>

#include "ops/common/accessor.h"
#include "ops/sparse/geometry.h"

namespace sceneops::sparse_ops {

// A column for each tap. `inverse` starts as kAbsent.
struct Invert {
  NeighborMap map;
  int* inverse;

  SCENEOPS_INLINE void operator()(int64_t row, int64_t begin, int64_t end) const {
    for (int64_t tap = begin; tap < end; ++tap) {
      const int64_t input = map.at(row, tap);
      if (input != kAbsent) inverse[input * map.taps + tap] = static_cast<int>(row);
    }
  }
};

// One column.
struct CountNeighbors {
  NeighborMap map;
  int* counts;

  SCENEOPS_INLINE void operator()(int64_t row, int64_t /*begin*/, int64_t /*end*/) const {
    int count = 0;
    for (int64_t tap = 0; tap < map.taps; ++tap) count += map.at(row, tap) != kAbsent;
    counts[row] = count;
  }
};

// The pooling steps take channels kCount at a time, as `Lanes`: a value, or on the CPU a vector.

template <class Lanes, class T>
SCENEOPS_INLINE Lanes read_lanes(const T* source) {
  if constexpr (std::is_same_v<Lanes, T>) {
    return *source;  // A GPU would copy it byte by byte.
  } else {
    Lanes lanes;
    memcpy(&lanes, source, sizeof(lanes));
    return lanes;
  }
}

template <class Lanes, class T>
SCENEOPS_INLINE void write_lanes(T* target, Lanes lanes) {
  if constexpr (std::is_same_v<Lanes, T>) {
    *target = lanes;
  } else {
    memcpy(target, &lanes, sizeof(lanes));
  }
}

// A column for each channel. As in torch, the first of equal values wins, and the last NaN.
template <class T>
struct Pool {
  using Value = T;

  NeighborMap map;
  int64_t channels;
  const T* features;
  T* maxima;
  T* winners;  // The tap of each maximum, in lanes as wide as the values. May be null.

  template <class Lanes = T, int kCount = 1>
  SCENEOPS_INLINE void operator()(int64_t row, int64_t begin, int64_t end) const {
    T* const best = maxima + row * channels;
    T* const winner = winners == nullptr ? nullptr : winners + row * channels;
    for (int64_t channel = begin; channel < end; channel += kCount) {
      write_lanes(best + channel, Lanes{});
      if (winner != nullptr) write_lanes(winner + channel, Lanes{} + T{kAbsent});
    }
    bool is_first = true;
    for (int tap = 0; tap < map.taps; ++tap) {
      const int64_t input = map.at(row, tap);
      if (input == kAbsent) continue;
      const T* const values = features + input * channels;
      const Lanes taps = Lanes{} + static_cast<T>(tap);
      for (int64_t channel = begin; channel < end; channel += kCount) {
        const auto value = read_lanes<Lanes>(values + channel);
        const Lanes held = is_first ? value : read_lanes<Lanes>(best + channel);
        const auto wins = value > held || value != value;
        write_lanes(best + channel, wins ? value : held);
        if (winner == nullptr) continue;
        const Lanes holder = is_first ? taps : read_lanes<Lanes>(winner + channel);
        write_lanes(winner + channel, wins ? taps : holder);
      }
      is_first = false;
    }
  }
};

// A column for each channel, and a row for each input of the pooling.
template <class T>
struct Unpool {
  using Value = T;

  NeighborMap inverse;
  int64_t channels;
  const T* grad;
  const T* winners;
  T* grad_features;

  template <class Lanes = T, int kCount = 1>
  SCENEOPS_INLINE void operator()(int64_t input, int64_t begin, int64_t end) const {
    T* const sum = grad_features + input * channels;
    for (int64_t channel = begin; channel < end; channel += kCount) {
      write_lanes(sum + channel, Lanes{});
    }
    for (int tap = 0; tap < inverse.taps; ++tap) {
      const int64_t row = inverse.at(input, tap);
      if (row == kAbsent) continue;
      for (int64_t channel = begin; channel < end; channel += kCount) {
        const auto value = read_lanes<Lanes>(grad + row * channels + channel);
        const auto won =
            read_lanes<Lanes>(winners + row * channels + channel) == static_cast<T>(tap);
        write_lanes(sum + channel, read_lanes<Lanes>(sum + channel) + (won ? value : Lanes{}));
      }
    }
  }
};

// A column for each channel of `target`. Those that `source` lacks are zero.
template <class Bits>
struct Reorder {
  Matrix source;
  const int* order;
  Matrix target;

  SCENEOPS_INLINE void operator()(int64_t row, int64_t begin, int64_t end) const {
    const Bits* const values = source.row<Bits>(order[row]);
    for (int64_t channel = begin; channel < end; ++channel) {
      target.row<Bits>(row)[channel] = channel < source.columns ? values[channel] : 0;
    }
  }
};

// A column for each channel, and a row for each site.
template <class Bits>
struct Densify {
  Grid grid;
  const int* sites;
  const int* order;  // Each site's row of `features`, or null for its own.
  Matrix features;
  Bits* dense;
  Site strides;
  int64_t channel_stride;

  SCENEOPS_INLINE void operator()(int64_t row, int64_t begin, int64_t end) const {
    const Site site = grid.read(sites, row);
    Bits* target = dense + site.batch * strides.batch;
    for (int axis = 0; axis < kAxes; ++axis) target += site.at[axis] * strides.at[axis];
    const Bits* const source = features.row<Bits>(order == nullptr ? row : order[row]);
    for (int64_t channel = begin; channel < end; ++channel) {
      target[channel * channel_stride] = source[channel];
    }
  }
};

}  // namespace sceneops::sparse_ops
