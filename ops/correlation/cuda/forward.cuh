// The frame of both forward kernels: a block owns one tile and one shift block, and streams the
// channels of both inputs through a ring of buffers in shared memory.

#pragma once

#include "ops/correlation/cuda/launchers.h"
#include "ops/correlation/cuda/staging.cuh"
#include "ops/correlation/cuda/tiled.cuh"

namespace sceneops::correlation_ops {

template <class T, class Layout>
struct ChannelStream {
  Box<T, Layout> first;   // The tile of input1.
  Box<T, Layout> second;  // The region of input2 that the tile's shifts reach.
  int buffers;
  int channels;

  // A buffer holds `first` and then `second`.
  SCENEOPS_INLINE int second_offset() const { return first.layout().elements(); }
  SCENEOPS_INLINE int buffer_elements() const { return second_offset() + second.layout().elements(); }

  size_t shared_bytes() const {
    return sizeof(T) * buffer_elements() * lesser(buffers, ceil_div(channels, first.sizes().channels));
  }

  // Calls consume(offset, count) for each set of `count` channels, whose buffer is at that offset in
  // shared memory, while later sets load.
  template <class Consume>
  __device__ __forceinline__ void run(const Tile& tile, const ShiftBlock& shifts,
                                      Consume consume) const {
    if (!reaches_image(tile, shifts, second.sizes().rows, second.sizes().columns)) return;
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
        T* buffer = dynamic_shared<T>() + slot * buffer_elements();
        const int thread = afresh(threadIdx.x);
        second.start_loading(buffer + second_offset(), second_place, channel + ahead, thread);
        // Counted from the other end, so that the warps with least of `second` to copy take it.
        first.start_loading(buffer, first_place, channel + ahead, blockDim.x - 1 - thread);
      }
      commit_copies();
      slot = slot + 1 == buffers ? 0 : slot + 1;
      if (channel >= 0) consume(slot * buffer_elements(), lesser(set, channels - channel));
    }
  }
};

// make_layout(maps, sizes) lays a box out in shared memory.
template <class T, class MakeLayout>
auto make_channel_stream(const StencilForward& task, const Plan& plan, const TileGrid& grid,
                         int slot_points, int threads, MakeLayout make_layout) {
  using Layout = decltype(make_layout(Maps{}, BoxSizes{}));
  const auto box = [&](const Maps& maps, BoxSizes sizes) {
    return Box<T, Layout>(maps, task.stencil, grid, sizes, make_layout(maps, sizes), threads);
  };
  return ChannelStream<T, Layout>{box(task.input1, tile_sizes(plan)),
                                  box(task.input2, region_sizes(plan, slot_points)), plan.buffers,
                                  task.stencil.channels};
}

}  // namespace sceneops::correlation_ops
