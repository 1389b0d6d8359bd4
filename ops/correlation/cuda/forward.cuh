// The frame of both forward kernels: a block owns one tile and one shift block, and streams the
// channels of both inputs through a ring of buffers in shared memory.

#pragma once

#include "ops/correlation/cuda/box.cuh"
#include "ops/correlation/cuda/bulk_box.cuh"
#include "ops/correlation/cuda/launchers.h"
#include "ops/correlation/cuda/tiled.cuh"

namespace sceneops::correlation_ops {

// Source is Box<T> or BulkBox.
template <class T, class Source>
struct ChannelStream {
  Source first;   // The tile of input1.
  Source second;  // The region of input2 that the tile's shifts reach.
  int buffers;
  int channels;

  // A buffer holds `first` and then `second`.
  SCENEOPS_INLINE int second_offset() const { return first.layout().elements; }
  SCENEOPS_INLINE int buffer_elements() const { return second_offset() + second.layout().elements; }

  size_t shared_bytes() const {
    return sizeof(T) * buffer_elements() * min(buffers, ceil_div(channels, first.sizes().channels));
  }

  // Calls consume(offset, count) for each set of `count` channels, whose buffer is at that offset
  // in the workspace, while later sets load.
  template <class Consume>
  __device__ __forceinline__ void run(const Tile& tile, const ShiftBlock& shifts,
                                      Consume consume) const {
    if (!reaches_image(tile, shifts, second.sizes().rows, second.sizes().columns)) return;
    if constexpr (std::is_same_v<Source, BulkBox>) {
      run_in_bulk(tile, shifts, consume);
    } else {
      run_by_threads(tile, shifts, consume);
    }
  }

 private:
  template <class Consume>
  __device__ __forceinline__ void run_in_bulk(const Tile& tile, const ShiftBlock& shifts,
                                              Consume consume) const {
    const int set = first.sizes().channels;
    const auto fill = [&](int slot, int channel) {
      T* const buffer = workspace<T>() + slot * buffer_elements();
      CopyBarrier& barrier = copy_barrier(slot);
      barrier.expect(first.bytes() + second.bytes());
      second.start_loading(buffer + second_offset(), tile, shifts.row_offset, shifts.column_offset,
                           channel, barrier);
      first.start_loading(buffer, tile, 0, 0, channel, barrier);
    };
    if (threadIdx.x == 0) {
#pragma unroll 1
      for (int slot = 0; slot < buffers; ++slot) copy_barrier(slot).initialise();
    }
    __syncthreads();
    if (threadIdx.x == 0) {
#pragma unroll 1
      for (int slot = 0; slot < buffers && slot * set < channels; ++slot) fill(slot, slot * set);
    }
    int slot = 0;
    int round = 0;
#pragma unroll 1
    for (int channel = 0; channel < channels; channel += set) {
      copy_barrier(slot).await(round);
      consume(slot * buffer_elements(), min(set, channels - channel));
      if (channel + buffers * set < channels) {
        __syncthreads();
        if (threadIdx.x == 0) fill(slot, channel + buffers * set);
      }
      if (++slot == buffers) {
        slot = 0;
        ++round;
      }
    }
  }

  template <class Consume>
  __device__ __forceinline__ void run_by_threads(const Tile& tile, const ShiftBlock& shifts,
                                                 Consume consume) const {
    const auto first_place = first.place(tile);
    const auto second_place = second.place(tile, shifts.row_offset, shifts.column_offset);
    const int set = first.sizes().channels;
    const int ahead = (buffers - 1) * set;
    int slot = 0;
#pragma unroll 1
    for (int channel = -ahead; channel < channels; channel += set) {
      if (channel >= 0) {
        await_copies(buffers - 2);
        __syncthreads();  // This set has arrived, and the one before it has been consumed.
      }
      if (channel + ahead < channels) {
        T* const buffer = workspace<T>() + slot * buffer_elements();
        const int thread = afresh(threadIdx.x);
        second.start_loading(buffer + second_offset(), second_place, channel + ahead, thread);
        // Counted from the other end, so that the warps with least of `second` to copy take it.
        first.start_loading(buffer, first_place, channel + ahead, blockDim.x - 1 - thread);
      }
      commit_copies();
      slot = slot + 1 == buffers ? 0 : slot + 1;
      if (channel >= 0) consume(slot * buffer_elements(), min(set, channels - channel));
    }
  }
};

}  // namespace sceneops::correlation_ops
