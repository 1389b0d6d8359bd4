// The work that both devices share. step(row, begin, end) does those columns of one row: a thread
// of the CPU takes whole rows, and a thread of a GPU one column. All arrays are contiguous.

#pragma once

#include <numeric>

#include "ops/sparse/geometry.h"

namespace sceneops::sparse_ops {

// One column.
struct WriteKey {
  Grid grid;
  const int* sites;
  int64_t* keys;

  SCENEOPS_INLINE void operator()(int64_t row, int64_t /*begin*/, int64_t /*end*/) const {
    keys[row] = grid.key_of(grid.read(sites, row));
  }
};

// One column.
struct WriteSite {
  Grid grid;
  const int64_t* keys;
  int* sites;

  SCENEOPS_INLINE void operator()(int64_t row, int64_t /*begin*/, int64_t /*end*/) const {
    int* const site = sites + row * (1 + grid.axes);
    int64_t key = keys[row];
    for (int column = grid.axes; column > 0; --column) {
      const int64_t size = grid.size[column + kAxes - 1 - grid.axes];
      site[column] = static_cast<int>(key % size);
      key /= size;
    }
    site[0] = static_cast<int>(key);
  }
};

// One column, and a row for each place of the index.
struct CheckKey {
  const int64_t* keys;
  bool* passed;

  SCENEOPS_INLINE void operator()(int64_t place, int64_t /*begin*/, int64_t /*end*/) const {
    passed[place] = keys[place] > (place == 0 ? kNoKey : keys[place - 1]);
  }
};

// Which windows hold an input. Along an axis, the taps that reach it are a fixed step apart.
struct Reach {
  explicit Reach(const Window& window) : window(window) {
    for (int axis = 0; axis < kAxes; ++axis) {
      const int64_t common = std::gcd(window.stride[axis], window.dilation[axis]);
      tap_step[axis] = window.stride[axis] / common;
      output_step[axis] = window.dilation[axis] / common;
      most_windows *= ceil_div(window.size[axis], tap_step[axis]);
    }
  }

  Window window;
  int64_t tap_step[kAxes]{};
  int64_t output_step[kAxes]{};
  int64_t most_windows = 1;
};

// One column. Lists the keys of the windows that hold an input, padded with kNoKey.
struct ListWindows {
  Grid result_grid;
  Reach reach;
  const int* sites;
  int64_t* keys;

  SCENEOPS_INLINE void operator()(int64_t row, int64_t /*begin*/, int64_t /*end*/) const {
    const Window& window = reach.window;
    const Site input = result_grid.read(sites, row);
    int64_t last[kAxes]{};
    int64_t count[kAxes]{};
    for (int axis = 0; axis < kAxes; ++axis) {
      for (int64_t tap = 0; tap < min(window.size[axis], reach.tap_step[axis]); ++tap) {
        const int64_t start = input.at[axis] + window.padding[axis] - tap * window.dilation[axis];
        if (start % window.stride[axis] != 0) continue;
        last[axis] = start / window.stride[axis];
        count[axis] = ceil_div(window.size[axis] - tap, reach.tap_step[axis]);
        break;
      }
    }
    const int64_t* const step = reach.output_step;
    int64_t* key = keys + row * reach.most_windows;
    for (int64_t z = 0; z < count[0]; ++z) {
      for (int64_t y = 0; y < count[1]; ++y) {
        for (int64_t x = 0; x < count[2]; ++x) {
          *key++ = result_grid.key_of(
              {input.batch, {last[0] - z * step[0], last[1] - y * step[1], last[2] - x * step[2]}});
        }
      }
    }
    while (key < keys + (row + 1) * reach.most_windows) *key++ = kNoKey;
  }
};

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

// One column. Of two rows that wrote one entry of the inverse, one finds the other's number there.
struct CheckInverse {
  NeighborMap map;
  const int* inverse;
  bool* passed;

  SCENEOPS_INLINE void operator()(int64_t row, int64_t /*begin*/, int64_t /*end*/) const {
    bool is_kept = true;
    for (int64_t tap = 0; tap < map.taps; ++tap) {
      const int64_t input = map.at(row, tap);
      is_kept &= input == kAbsent || inverse[input * map.taps + tap] == row;
    }
    passed[row] = is_kept;
  }
};

// A column for each channel. As in torch, the first of equal values wins, and the last NaN.
template <class T>
struct Pool {
  NeighborMap map;
  int64_t channels;
  const T* features;
  T* maxima;
  int* winners;  // The tap of each maximum. May be null.

  SCENEOPS_INLINE void operator()(int64_t row, int64_t begin, int64_t end) const {
    T* const best = maxima + row * channels;
    int* const winner = winners == nullptr ? nullptr : winners + row * channels;
    for (int64_t channel = begin; channel < end; ++channel) {
      best[channel] = 0;
      if (winner != nullptr) winner[channel] = kAbsent;
    }
    bool is_first = true;
    for (int tap = 0; tap < map.taps; ++tap) {
      const int64_t input = map.at(row, tap);
      if (input == kAbsent) continue;
      for (int64_t channel = begin; channel < end; ++channel) {
        const T value = features[input * channels + channel];
        const bool wins = is_first | (value > best[channel]) | (value != value);
        best[channel] = wins ? value : best[channel];
        if (winner != nullptr) winner[channel] = wins ? tap : winner[channel];
      }
      is_first = false;
    }
  }
};

// A column for each channel, and a row for each input of the pooling.
template <class T>
struct Unpool {
  NeighborMap inverse;
  int64_t channels;
  const T* grad;
  const int* winners;
  T* grad_features;

  SCENEOPS_INLINE void operator()(int64_t input, int64_t begin, int64_t end) const {
    T* const sum = grad_features + input * channels;
    for (int64_t channel = begin; channel < end; ++channel) sum[channel] = 0;
    for (int tap = 0; tap < inverse.taps; ++tap) {
      const int64_t row = inverse.at(input, tap);
      if (row == kAbsent) continue;
      for (int64_t channel = begin; channel < end; ++channel) {
        const T value = grad[row * channels + channel];
        sum[channel] += winners[row * channels + channel] == tap ? value : 0;
      }
    }
  }
};

// A column for each channel, and a row for each place of the index.
template <class Bits>
struct Densify {
  SiteIndex index;
  int64_t channels;
  const Bits* features;
  Bits* dense;

  SCENEOPS_INLINE void operator()(int64_t place, int64_t begin, int64_t end) const {
    const int64_t key = index.keys[place];
    if (key == kNoKey) return;  // A CUDA graph runs on after a failed check.
    const int64_t cells = index.grid.cells_in_sample();
    const Bits* const source = features + index.rows[place] * channels;
    Bits* const target = dense + key / cells * channels * cells + key % cells;
    for (int64_t channel = begin; channel < end; ++channel)
      target[channel * cells] = source[channel];
  }
};

// Adds `count` arrays of `rows` by `columns` to the first of them, in their order.
template <class T>
struct AddParts {
  T* parts;
  int64_t count;
  int64_t rows;
  int64_t columns;

  SCENEOPS_INLINE void operator()(int64_t row, int64_t begin, int64_t end) const {
    T* const sum = parts + row * columns;
    for (int64_t part = 1; part < count; ++part) {
      const T* const term = sum + part * rows * columns;
      for (int64_t column = begin; column < end; ++column) sum[column] += term[column];
    }
  }
};

}  // namespace sceneops::sparse_ops
