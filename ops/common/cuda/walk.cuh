// How the blocks of a cooperative kernel share a range of positions, and number some of them.

#pragma once

#include <cooperative_groups.h>

#include "ops/common/cuda/threads.cuh"

namespace sceneops {

constexpr int kWarps = kCooperativeThreads / kWarpSize;
// The loads that each thread has in flight together.
constexpr int kBatch = 4;

inline int cooperative_blocks(const Gpu& gpu, int64_t points) {
  return static_cast<int>(
      lesser<int64_t>(ceil_div(points, kCooperativeThreads), gpu.multiprocessors));
}

__device__ __forceinline__ void sync_grid() {
  cooperative_groups::this_grid().sync();
}

__device__ __forceinline__ Span share_of(int count, int part, int parts) {
  const int each = round_up(ceil_div(count, parts), kWarpSize);
  return {lesser(part * each, count), lesser(part * each + each, count)};
}

// Threads take turns along the span, `threads` at a time. Each calls use(position, value), where
// the value is load(position), or `none` if the last turn reaches past the span.
template <class Value, class Load, class Use>
__device__ __forceinline__ void walk(Span span, int thread, int threads, Value none, Load load,
                                     Use use) {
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

// What a position holds.
struct Entry {
  int point;
  bool is_marked;
};

// Counts the marked entries before each position. Each warp has a stretch of its own, so after the
// first count it needs no other warp.
template <class Load>
class MarkScan {
 public:
  // Counts, and calls use(entry) on the way. A grid barrier must follow.
  template <class Use>
  __device__ __forceinline__ MarkScan(int size, int* block_marks, Load load, Use use)
      : span_(share_of(size, blockIdx.x * kWarps + warp_index(), gridDim.x * kWarps)),
        block_marks_(block_marks),
        load_(load) {
    __shared__ int warp_marks[kWarps];
    const int marks = walk_from(0, [&](int, Entry entry, int) { use(entry); });
    if (lane_index() == 0) warp_marks[warp_index()] = marks;
    __syncthreads();
    const int lanes_marks = warp_marks[lane_index()];
    before_in_block_ = sum_over_lanes(lane_index() < warp_index() ? lanes_marks : 0);
    if (threadIdx.x == blockDim.x - 1) block_marks[blockIdx.x] = before_in_block_ + marks;
  }

  // Calls use(position, entry, marks before it). Returns the marks of the whole range.
  template <class Use>
  __device__ __forceinline__ int visit(Use use) const {
    int before = 0;
    int total = 0;
    constexpr int kLoads = 5;
    for (unsigned first = lane_index(); first < gridDim.x; first += kLoads * kWarpSize) {
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        const unsigned block = first + i * kWarpSize;
        const int marks = block < gridDim.x ? block_marks_[block] : 0;
        before += block < blockIdx.x ? marks : 0;
        total += marks;
      }
    }
    walk_from(sum_over_lanes(before) + before_in_block_, use);
    return sum_over_lanes(total);
  }

 private:
  template <class Use>
  __device__ __forceinline__ int walk_from(int marks, Use use) const {
    walk(span_, lane_index(), kWarpSize, Entry{-1, false}, load_, [&](int position, Entry entry) {
      const unsigned marked = ballot(entry.is_marked);
      if (entry.point >= 0) use(position, entry, marks + lanes_before(marked));
      marks += __popc(marked);
    });
    return marks;
  }

  Span span_;
  int* block_marks_;
  Load load_;
  int before_in_block_;
};

}  // namespace sceneops
