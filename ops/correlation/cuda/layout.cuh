// How a box of a tensor lies in shared memory.

#pragma once

#include "ops/common/cuda/vector.cuh"
#include "ops/correlation/cuda/plan.h"

namespace sceneops::correlation_ops {

struct BoxSizes {
  int channels;
  int rows;
  int columns;
};

inline BoxSizes tile_sizes(const Plan& plan) {
  return {plan.channels, plan.tile_height, plan.tile_width};
}

// The part of the other input that a tile reaches under one shift block.
inline BoxSizes region_sizes(const Plan& plan, int slot_points) {
  return {plan.channels, plan.region_height(), plan.region_width(slot_points)};
}

// Eight 16-byte accesses fill the banks once.
template <class T>
constexpr int kBankElements = kMaxAccessBytes / sizeof(T);

struct BoxLayout {
  int channel_stride;
  int row_stride;
  int column_stride;
  int elements;

  static BoxLayout packed_planes(BoxSizes sizes, int pitch) {
    return {sizes.rows * pitch, pitch, 1, sizes.channels * sizes.rows * pitch};
  }

  // Padded so that eight neighbouring channels fall on different banks.
  template <class T>
  static BoxLayout padded_planes(BoxSizes sizes, int pitch) {
    const int plane = round_up_to_odd(sizes.rows * pitch, kBankElements<T>);
    return {plane, pitch, 1, sizes.channels * plane};
  }

  // The tensor's own order, planar or channels-last; matrices can be transposed as they are loaded.
  template <class T>
  static BoxLayout like(const Accessor& maps, const Stencil& stencil, BoxSizes sizes) {
    if (!is_channels_last(maps, stencil)) return padded_planes<T>(sizes, sizes.columns);
    const int pixel = round_up_to_odd(sizes.channels, kBankElements<T>);
    return {1, sizes.columns * pixel, pixel, sizes.rows * sizes.columns * pixel};
  }

  SCENEOPS_INLINE bool is_planar() const { return column_stride == 1; }

  SCENEOPS_INLINE int offset(int channel, int row, int column) const {
    return channel * channel_stride + row * row_stride + column * column_stride;
  }

  // The offset that this lane gives load_matrices, if its 8x8 matrix starts at this place.
  __device__ __forceinline__ int lane_offset(int channel, int row, int column) const {
    const int line = threadIdx.x % 8;
    return is_planar() ? offset(channel + line, row, column) : offset(channel, row, column + line);
  }
};

}  // namespace sceneops::correlation_ops
