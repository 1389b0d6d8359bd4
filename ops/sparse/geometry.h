// Sites, their packed keys, windows and neighbour maps. Two dimensions are three with a depth of 1.

#pragma once

#include <cstdint>
#include <numeric>

#include "ops/common/portable.h"

namespace sceneops::sparse_ops {

constexpr int kAxes = 3;
constexpr int kAbsent = -1;
constexpr int64_t kNoKey = -1;

struct Site {
  int64_t batch;
  int64_t at[kAxes];
};

// It has fewer than 2^63 cells, so a key, the row-major number of a cell, cannot overflow.
struct Grid {
  int axes;  // Those that a row of sites has.
  int64_t batch_size;
  int64_t size[kAxes];

  SCENEOPS_INLINE int64_t cells() const { return batch_size * size[0] * size[1] * size[2]; }

  SCENEOPS_INLINE Site read(const int* sites, int64_t row) const {
    const int* const values = sites + row * (1 + axes);
    return {values[0], {axes == kAxes ? values[1] : 0, values[axes - 1], values[axes]}};
  }

  // kNoKey for a site that lies outside.
  SCENEOPS_INLINE int64_t key_of(const Site& site) const {
    if (!is_inside(site.batch, batch_size)) return kNoKey;
    int64_t key = site.batch;
    for (int axis = 0; axis < kAxes; ++axis) {
      if (!is_inside(site.at[axis], size[axis])) return kNoKey;
      key = key * size[axis] + site.at[axis];
    }
    return key;
  }

  SCENEOPS_INLINE Site site_of(int64_t key) const {
    Site site{};
    for (int axis = kAxes - 1; axis >= 0; --axis) {
      site.at[axis] = key % size[axis];
      key /= size[axis];
    }
    site.batch = key;
    return site;
  }

  SCENEOPS_INLINE void write(int* sites, int64_t row, const Site& site) const {
    int* const values = sites + row * (1 + axes);
    values[0] = static_cast<int>(site.batch);
    if (axes == kAxes) values[1] = static_cast<int>(site.at[0]);
    values[axes - 1] = static_cast<int>(site.at[1]);
    values[axes] = static_cast<int>(site.at[2]);
  }
};

struct Window {
  int64_t size[kAxes];
  int64_t stride[kAxes];
  int64_t padding[kAxes];
  int64_t dilation[kAxes];

  SCENEOPS_INLINE int64_t taps() const { return size[0] * size[1] * size[2]; }

  // How far a tap lies from the first.
  SCENEOPS_INLINE Site offset_of(int64_t tap) const {
    Site offset{};
    for (int axis = kAxes - 1; axis >= 0; --axis) {
      offset.at[axis] = tap % size[axis] * dilation[axis];
      tap /= size[axis];
    }
    return offset;
  }

  // What a site of the result reads through the tap at `offset`.
  SCENEOPS_INLINE Site input_of(Site site, const Site& offset) const {
    for (int axis = 0; axis < kAxes; ++axis) {
      site.at[axis] = site.at[axis] * stride[axis] - padding[axis] + offset.at[axis];
    }
    return site;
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

  // Calls visit(site) for each, also where it lies outside the result's grid.
  template <class Visit>
  SCENEOPS_INLINE void for_each_window(const Site& input, const Visit& visit) const {
    int64_t last[kAxes]{};
    int64_t count[kAxes]{};
    SCENEOPS_UNROLL
    for (int axis = 0; axis < kAxes; ++axis) {
      for (int64_t tap = 0; tap < min(window.size[axis], tap_step[axis]); ++tap) {
        const int64_t start = input.at[axis] + window.padding[axis] - tap * window.dilation[axis];
        if (start < 0 || start % window.stride[axis] != 0) continue;
        last[axis] = start / window.stride[axis];
        count[axis] = ceil_div(window.size[axis] - tap, tap_step[axis]);
        break;
      }
    }
    const int64_t* const step = output_step;
    for (int64_t z = 0; z < count[0]; ++z) {
      for (int64_t y = 0; y < count[1]; ++y) {
        for (int64_t x = 0; x < count[2]; ++x) {
          visit(Site{input.batch,
                     {last[0] - z * step[0], last[1] - y * step[1], last[2] - x * step[2]}});
        }
      }
    }
  }

  Window window;
  int64_t tap_step[kAxes]{};
  int64_t output_step[kAxes]{};
  int64_t most_windows = 1;
};

// The rows of an array whose length the host may not know. Kernels leave the spare ones alone.
struct Rows {
  int64_t capacity;
  const int* count = nullptr;  // On the GPU, or null if all rows are in use.

  SCENEOPS_INLINE int64_t size() const { return count == nullptr ? capacity : *count; }
};

struct NeighborMap {
  const int* entries;
  int64_t rows;
  int64_t taps;
  int64_t inputs;

  // The input's row, or kAbsent.
  SCENEOPS_INLINE int64_t at(int64_t row, int64_t tap) const {
    const int input = entries[row * taps + tap];
    return is_inside(input, static_cast<int>(inputs)) ? input : kAbsent;
  }
};

}  // namespace sceneops::sparse_ops
