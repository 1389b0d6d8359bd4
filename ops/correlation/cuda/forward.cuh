// The main loop of both forward kernels. A block owns one tile and one shift block, and reads the
// channels of both inputs through a multi-stage pipeline in shared memory.

#pragma once

#include "ops/correlation/cuda/box.cuh"
#include "ops/correlation/cuda/epilogue.cuh"
#include "ops/correlation/kernels.h"

namespace sceneops::correlation_ops {

// stencil_forward for half types.
void mma_forward(const Gpu& gpu, const StencilForwardParams& params);

// Source is Box<T> or TmaBox.
template <class T, class Source>
struct ChannelPipeline {
  Source first;   // The tile of input1.
  Source second;  // The region of input2 that the tile's shifts reach.
  int stages;
  int channels;

  // A stage holds `first` and then `second`.
  SCENEOPS_INLINE int second_offset() const { return first.layout().elements; }
  SCENEOPS_INLINE int stage_elements() const { return second_offset() + second.layout().elements; }

  size_t shared_bytes() const {
    return sizeof(T) * stage_elements() * min(stages, ceil_div(channels, first.sizes().channels));
  }

  // Calls consume(offset, count) for each set of `count` channels, whose stage is at that offset in
  // shared_data(), while later sets load.
  template <class Consume>
  __device__ __forceinline__ void run(const Tile& tile, const ShiftBlock& shifts,
                                      Consume consume) const {
    if (!reaches_image(tile, shifts, second.sizes().rows, second.sizes().columns)) return;
    if constexpr (std::is_same_v<Source, TmaBox>) {
      run_with_tma(tile, shifts, consume);
    } else {
      run_with_cp_async(tile, shifts, consume);
    }
  }

 private:
  // wait_group takes a constant. Beyond four stages this waits for more than it must.
  __device__ __forceinline__ void wait_for_oldest_stage() const {
    const int pending = stages - 2;
    if (pending == 0) return cp_async::wait_group<0>();
    if (pending == 1) return cp_async::wait_group<1>();
    cp_async::wait_group<2>();
  }

  template <class Consume>
  __device__ __forceinline__ void run_with_tma(const Tile& tile, const ShiftBlock& shifts,
                                               Consume consume) const {
    const int set = first.sizes().channels;
    const auto fill = [&](int stage, int channel) {
      T* const buffer = shared_data<T>() + stage * stage_elements();
      tma::Mbarrier& barrier = stage_barrier(stage);
      barrier.arrive_expect_tx(first.bytes() + second.bytes());
      second.start_loading(buffer + second_offset(), tile, shifts.row_offset, shifts.column_offset,
                           channel, barrier);
      first.start_loading(buffer, tile, 0, 0, channel, barrier);
    };
    if (threadIdx.x == 0) {
#pragma unroll 1
      for (int stage = 0; stage < stages; ++stage) stage_barrier(stage).init();
    }
    __syncthreads();
    if (threadIdx.x == 0) {
#pragma unroll 1
      for (int stage = 0; stage < stages && stage * set < channels; ++stage)
        fill(stage, stage * set);
    }
    int stage = 0;
    int phase = 0;
#pragma unroll 1
    for (int channel = 0; channel < channels; channel += set) {
      stage_barrier(stage).wait(phase);
      consume(stage * stage_elements(), min(set, channels - channel));
      if (channel + stages * set < channels) {
        __syncthreads();
        if (threadIdx.x == 0) fill(stage, channel + stages * set);
      }
      if (++stage == stages) {
        stage = 0;
        ++phase;
      }
    }
  }

  template <class Consume>
  __device__ __forceinline__ void run_with_cp_async(const Tile& tile, const ShiftBlock& shifts,
                                                    Consume consume) const {
    const auto first_place = first.place(tile);
    const auto second_place = second.place(tile, shifts.row_offset, shifts.column_offset);
    const int set = first.sizes().channels;
    const int ahead = (stages - 1) * set;
    int stage = 0;
#pragma unroll 1
    for (int channel = -ahead; channel < channels; channel += set) {
      if (channel >= 0) {
        wait_for_oldest_stage();
        __syncthreads();  // This set has arrived, and the one before it has been consumed.
      }
      if (channel + ahead < channels) {
        T* const buffer = shared_data<T>() + stage * stage_elements();
        const int thread = opaque(threadIdx.x);
        second.start_loading(buffer + second_offset(), second_place, channel + ahead, thread);
        // Threads are numbered backwards, so that this goes to those that copy least of `second`.
        first.start_loading(buffer, first_place, channel + ahead, blockDim.x - 1 - thread);
      }
      cp_async::commit_group();
      stage = stage + 1 == stages ? 0 : stage + 1;
      if (channel >= 0) consume(stage * stage_elements(), min(set, channels - channel));
    }
  }
};

}  // namespace sceneops::correlation_ops
