// Sites, their packed keys, windows and neighbour maps. Two dimensions are three with a depth of 1.

#pragma once

#include <cstdint>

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

  SCENEOPS_INLINE int64_t cells_in_sample() const { return size[0] * size[1] * size[2]; }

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

struct NeighborMap {
  const int* entries;
  int64_t rows;
  int64_t taps;
  int64_t inputs;

  // The input's row, or kAbsent. Kernels read a map only through this.
  SCENEOPS_INLINE int64_t at(int64_t row, int64_t tap) const {
    const int input = entries[row * taps + tap];
    return is_inside(input, static_cast<int>(inputs)) ? input : kAbsent;
  }
};

// The keys of sites in ascending order, and the row of each.
struct SiteIndex {
  Grid grid;
  const int64_t* keys;
  const int64_t* rows;
  int64_t count;

  // The first place whose key is not less.
  SCENEOPS_INLINE int64_t lower_bound(int64_t key) const {
    int64_t low = 0;
    for (int64_t high = count; low < high;) {
      const int64_t middle = (low + high) / 2;
      if (keys[middle] < key) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }
};

}  // namespace sceneops::sparse_ops
