// How the blocks of a cooperative kernel share a range of positions.

#pragma once

#include <cooperative_groups.h>

#include "ops/common/cuda/warp.cuh"

namespace sceneops {

// Cooperative kernels run one such block on each multiprocessor, which keeps grid barriers cheap.
constexpr int kCooperativeThreads = 1024;
constexpr int kCooperativeWarps = kCooperativeThreads / kWarpSize;
// The loads that each thread has in flight together.
constexpr int kBatch = 4;

inline int cooperative_blocks(const Gpu& gpu, int64_t points) {
  return static_cast<int>(min<int64_t>(ceil_div(points, kCooperativeThreads), gpu.multiprocessors));
}

__device__ __forceinline__ void grid_sync() {
  cooperative_groups::this_grid().sync();
}

__device__ __forceinline__ Span share_of(int count, int part, int parts) {
  const int each = round_up(ceil_div(count, parts), kWarpSize);
  return {min(part * each, count), min(part * each + each, count)};
}

// A loop over the span with a stride of `threads`, whose loads are batched. It calls use(position,
// value) with load(position), or with `none` where the last iteration reaches past the span.
template <class Value, class Load, class Use>
__device__ __forceinline__ void strided_loop(Span span, int thread, int threads, Value none,
                                             Load load, Use use) {
  for (int first = span.begin; first < span.end; first += kBatch * threads) {
    Value values[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int position = first + i * threads + thread;
      values[i] = position < span.end ? load(position) : none;
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + i * threads < span.end) use(first + i * threads + thread, values[i]);
    }
  }
}

}  // namespace sceneops
