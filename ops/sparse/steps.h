// The work that both devices share. step(row, begin, end) does those columns of one row: a thread
// of the CPU takes whole rows, and a thread of a GPU one column. All arrays are contiguous.

#pragma once

#include <cstring>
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
  Lanes lanes;
  memcpy(&lanes, source, sizeof(lanes));
  return lanes;
}

template <class Lanes, class T>
SCENEOPS_INLINE void write_lanes(T* target, Lanes lanes) {
  memcpy(target, &lanes, sizeof(lanes));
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
