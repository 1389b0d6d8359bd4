// The frame of both forward kernels: a block owns one tile and one shift block, and streams the
// channels of both inputs through a ring of buffers in shared memory.

#pragma once

#include "ops/correlation/cuda/launchers.h"
#include "ops/correlation/cuda/staging.cuh"
#include "ops/correlation/cuda/tiled.cuh"

namespace sceneops::correlation_ops {

template <class T>
struct ChannelStream {
  Box<T> first;   // The tile of input1.
  Box<T> second;  // The region of input2 that the tile's shifts reach.
  int channels;
  int channels_per_buffer;
  int buffers;

  SCENEOPS_INLINE int buffer_elements() const { return first.elements() + second.elements(); }

  size_t shared_bytes() const {
    return sizeof(T) * buffer_elements() * lesser(buffers, ceil_div(channels, channels_per_buffer));
  }

  // Calls consume(first, second, count) for each set of `count` channels, while later sets load.
  template <class Consume>
  __device__ __forceinline__ void run(const Tile& tile, const ShiftBlock& shifts,
                                      Consume consume) const {
    if (!reaches_image(tile, shifts, second.rows(), second.columns())) return;
    T* const ring = dynamic_shared<T>();
    const int ahead = (buffers - 1) * channels_per_buffer;
    int slot = 0;
#pragma unroll 1
    for (int channel = -ahead; channel < channels; channel += channels_per_buffer) {
      if (channel >= 0) {
        await_copies(buffers - 2);
        __syncthreads();  // This set has arrived, and the one before it has been consumed.
      }
      if (channel + ahead < channels) {
        T* buffer = ring + slot * buffer_elements();
        second.start_loading(buffer + first.elements(), tile,
                             {channel + ahead, shifts.row_offset, shifts.column_offset},
                             threadIdx.x);
        // Counted from the other end, so that a different warp starts on it.
        first.start_loading(buffer, tile, {channel + ahead, 0, 0}, blockDim.x - 1 - threadIdx.x);
      }
      commit_copies();
      slot = slot + 1 == buffers ? 0 : slot + 1;
      if (channel >= 0) {
        const T* buffer = ring + slot * buffer_elements();
        consume(buffer, buffer + first.elements(), lesser(channels_per_buffer, channels - channel));
      }
    }
  }
};

}  // namespace sceneops::correlation_ops
