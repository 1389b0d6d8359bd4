// Prefix sums over a warp and over a cooperative grid.

#pragma once

#include "ops/common/cuda/cooperative.cuh"

namespace sceneops {

// With cub::WarpScan, RoIAlign's backward kernel spills registers and takes up to 6% longer.
template <class Integer>
__device__ __forceinline__ Integer warp_inclusive_sum(Integer value) {
#pragma unroll
  for (int step = 1; step < kWarpSize; step *= 2) {
    const Integer earlier = __shfl_up_sync(kFullMask, value, step);
    if (lane_index() >= step) value += earlier;
  }
  return value;
}

// What a position holds.
struct Entry {
  int point;
  bool is_flagged;
};

// A grid-wide exclusive scan of flags, inside a cooperative kernel. Each warp owns a contiguous
// range of positions, so after the first count it needs no other warp.
template <class Load>
class FlagScan {
 public:
  // Counts, and calls use(entry) on the way. A grid barrier must follow.
  template <class Use>
  __device__ __forceinline__ FlagScan(int size, int* block_flags, Load load, Use use)
      : span_(share_of(size, blockIdx.x * kCooperativeWarps + warp_index(),
                       gridDim.x * kCooperativeWarps)),
        block_flags_(block_flags),
        load_(load) {
    __shared__ int warp_flags[kCooperativeWarps];
    const int flags = scan_from(0, [&](int, Entry entry, int) { use(entry); });
    if (lane_index() == 0) warp_flags[warp_index()] = flags;
    __syncthreads();
    const int lanes_flags = warp_flags[lane_index()];
    before_in_block_ = warp_sum(lane_index() < warp_index() ? lanes_flags : 0);
    if (threadIdx.x == blockDim.x - 1) block_flags[blockIdx.x] = before_in_block_ + flags;
  }

  // Calls use(position, entry, flags before it). Returns the flags of the whole range.
  template <class Use>
  __device__ __forceinline__ int visit(Use use) const {
    int before = 0;
    int total = 0;
    constexpr int kLoads = 5;
    for (unsigned first = lane_index(); first < gridDim.x; first += kLoads * kWarpSize) {
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        const unsigned block = first + i * kWarpSize;
        const int flags = block < gridDim.x ? block_flags_[block] : 0;
        before += block < blockIdx.x ? flags : 0;
        total += flags;
      }
    }
    scan_from(warp_sum(before) + before_in_block_, use);
    return warp_sum(total);
  }

 private:
  template <class Use>
  __device__ __forceinline__ int scan_from(int flags, Use use) const {
    strided_loop(span_, lane_index(), kWarpSize, Entry{-1, false}, load_,
                 [&](int position, Entry entry) {
                   const unsigned flagged = ballot(entry.is_flagged);
                   if (entry.point >= 0) use(position, entry, flags + lanes_before(flagged));
                   flags += __popc(flagged);
                 });
    return flags;
  }

  Span span_;
  int* block_flags_;
  Load load_;
  int before_in_block_;
};

}  // namespace sceneops
