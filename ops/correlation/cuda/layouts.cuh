// How a box of a tensor lies in shared memory.

#pragma once

#include "ops/common/cuda/scalar.cuh"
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
  return {plan.channels, plan.tile_height + plan.shift_rows - 1,
          plan.tile_width + plan.chunks * kChunkSlots * slot_points};
}

inline bool is_channels_last(const Maps& maps, const Stencil& stencil) {
  return maps.channel_stride == 1 && stencil.channels > 1 && maps.column_stride > 1;
}

// Eight 16-byte accesses fill the banks once.
template <class T>
constexpr int kBankElements = kMaxAccessBytes / sizeof(T);

// For the multiply-add kernels: runs of four pixels, with a bundle of channels side by side. The next
// channel and the next run are then constants away whatever the tile's shape, and the inner loops
// compute no address.
template <class T>
class BundleLayout {
 public:
  static constexpr int kChannelStride = kRunPixels;
  static constexpr int kRunStride = kBundleChannels * kRunPixels + kBankElements<T>;

  // Neighbouring lanes read `runs` runs of a row, and then of the row `row_step` further down. Rows
  // are padded so that those continue through the banks.
  BundleLayout(BoxSizes sizes, int runs, int row_step) {
    const int banks = sizes.columns / kRunPixels * kRunStride / kBankElements<T>;
    int padding = 0;
    while (padding < 8 && ((banks + padding) * row_step - runs) % 8 != 0) ++padding;
    row_stride_ = (banks + padding % 8) * kBankElements<T>;
    bundle_stride_ = sizes.rows * row_stride_;
    elements_ = sizes.channels / kBundleChannels * bundle_stride_;
  }

  SCENEOPS_INLINE bool is_planar() const { return true; }
  SCENEOPS_INLINE int elements() const { return elements_; }
  SCENEOPS_INLINE int channel_stride() const { return kChannelStride; }
  SCENEOPS_INLINE int row_stride() const { return row_stride_; }
  SCENEOPS_INLINE int bundle_stride() const { return bundle_stride_; }

  SCENEOPS_INLINE int offset(unsigned channel, unsigned row, unsigned column) const {
    return channel / kBundleChannels * bundle_stride_ + channel % kBundleChannels * kChannelStride +
           row * row_stride_ + column / kRunPixels * kRunStride + column % kRunPixels;
  }

  // Loads neighbouring runs of one channel.
  template <int kRuns>
  __device__ __forceinline__ static void load_runs(const T* first, Pack<T, kRunPixels> (&runs)[kRuns]) {
#pragma unroll
    for (int i = 0; i < kRuns; ++i) runs[i] = load_pack<kRunPixels>(first + i * kRunStride);
  }

 private:
  int row_stride_;
  int bundle_stride_;
  int elements_;
};

// For the tensor-core kernels: the tensor's own order, planar or channels-last, since matrices can be
// transposed as they are loaded.
template <class T>
class MatrixLayout {
 public:
  MatrixLayout(const Maps& maps, const Stencil& stencil, BoxSizes sizes) {
    if (is_channels_last(maps, stencil)) {
      column_stride_ = round_up_to_odd(sizes.channels, kBankElements<T>);
      row_stride_ = sizes.columns * column_stride_;
      elements_ = sizes.rows * row_stride_;
    } else {
      row_stride_ = sizes.columns;
      channel_stride_ = round_up_to_odd(sizes.rows * row_stride_, kBankElements<T>);
      elements_ = sizes.channels * channel_stride_;
    }
  }

  SCENEOPS_INLINE bool is_planar() const { return column_stride_ == 1; }
  SCENEOPS_INLINE int elements() const { return elements_; }
  SCENEOPS_INLINE int channel_stride() const { return channel_stride_; }
  SCENEOPS_INLINE int row_stride() const { return row_stride_; }

  SCENEOPS_INLINE int offset(int channel, int row, int column) const {
    return channel * channel_stride_ + row * row_stride_ + column * column_stride_;
  }

  // The offset that this lane gives load_matrices, if its 8x8 matrix starts at this place.
  __device__ __forceinline__ int lane_offset(int channel, int row, int column) const {
    const int line = threadIdx.x % 8;
    return is_planar() ? offset(channel + line, row, column) : offset(channel, row, column + line);
  }

 private:
  int channel_stride_ = 1;
  int row_stride_;
  int column_stride_ = 1;
  int elements_;
};

}  // namespace sceneops::correlation_ops
