// The general CUDA path, in which step(row, column) finds one value by itself. The CPU has kernels
// of its own for these, but the C++ tests run them there too.

#pragma once

#include "ops/sparse/kernels.h"

namespace sceneops::sparse_ops {

struct FindNeighbor : NeighborParams {
  SCENEOPS_INLINE void operator()(int64_t row, int64_t tap) const {
    const Grid& grid = inputs.grid;
    const int64_t key = grid.key_of(window.input_of(grid.read(sites, row), window.offset_of(tap)));
    const int64_t place = key == kNoKey ? inputs.count : inputs.lower_bound(key);
    const bool is_found = place < inputs.count && inputs.keys[place] == key;
    neighbors[row * window.taps() + tap] =
        is_found ? static_cast<int>(inputs.rows[place]) : kAbsent;
  }
};

template <class T>
struct Convolve : ConvParams {
  SCENEOPS_INLINE void operator()(int64_t row, int64_t channel) const {
    T sum = 0;
    for (int64_t tap = 0; tap < map.taps; ++tap) {
      const int64_t input = map.at(row, tap);
      if (input == kAbsent) continue;
      const T* const values = static_cast<const T*>(features) + input * in_channels;
      const T* const filter =
          static_cast<const T*>(weight) + (channel * map.taps + tap) * in_channels;
      for (int64_t in = 0; in < in_channels; ++in) sum += values[in] * filter[in];
    }
    const int64_t place = row * out_channels + channel;
    if (bias != nullptr) sum += static_cast<const T*>(bias)[channel];
    if (residual != nullptr) sum += static_cast<const T*>(residual)[place];
    static_cast<T*>(output)[place] = relu && sum < 0 ? 0 : sum;
  }
};

// A row for each part, output channel and tap, and a column for each input channel.
template <class T>
struct SumWeightGradient : WeightGradientParams {
  SCENEOPS_INLINE int64_t filters() const { return part_count * out_channels * map.taps; }

  SCENEOPS_INLINE void operator()(int64_t filter, int64_t in) const {
    const int64_t tap = filter % map.taps;
    const int64_t out = filter / map.taps % out_channels;
    const int64_t part = filter / map.taps / out_channels;
    T sum = 0;
    for (int64_t row = first_row(part), end = first_row(part + 1); row < end; ++row) {
      const int64_t input = map.at(row, tap);
      if (input == kAbsent) continue;
      sum += static_cast<const T*>(grad)[row * out_channels + out] *
             static_cast<const T*>(features)[input * in_channels + in];
    }
    static_cast<T*>(parts)[filter * in_channels + in] = sum;
  }
};

}  // namespace sceneops::sparse_ops
