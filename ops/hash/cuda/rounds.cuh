// What insert and erase share. Each is one cooperative launch that gives a serial loop's result:
//
//   1. Each row of the batch bids for its key's slot by atomicMax. The first occurrence wins.
//   2. A prefix sum over the winners gives each its position in the heap of free indices.
//   3. The winners write their slots.
//
// A slot is visited several times, so the batch is cut into rounds whose slots stay in L2.

#pragma once

#include "ops/common/cuda/scan.cuh"
#include "ops/hash/kernels.h"

namespace sceneops::hash_ops {

constexpr uint32_t kNoSlot = UINT32_MAX;

// A bid is a temporary `ref`. From the top: a set bit that marks it; 11 bits of the key's hash,
// which spare most key comparisons; and the complement of the row's position in its round.
constexpr int kPositionBits = 20;
constexpr int kMaxRoundRows = 1 << kPositionBits;

template <int kInline>
__device__ __forceinline__ uint32_t bid_of(const Key<kInline>& key, int position) {
  return 1U << 31 | key.tag << kPositionBits | (kMaxRoundRows - 1 - position);
}

__device__ __forceinline__ int bidder_of(uint32_t bid) {
  return static_cast<int>(~bid % kMaxRoundRows);
}

struct RoundParams {
  Table table;
  Batch batch;
  int round_rows;
  uint32_t* bid_slots;  // For each row, the slot for which it bid, or kNoSlot.
  int* block_winners;   // For each block, its count in the prefix sum.
};

template <int kInline>
class Round {
 public:
  __device__ __forceinline__ Round(const RoundParams& params, int64_t first)
      : size(static_cast<int>(min<int64_t>(params.batch.count - first, params.round_rows))),
        bid_slots(params.bid_slots + first),
        index(params.batch.index + first),
        flag(params.batch.flag + first),
        params_(params),
        rows_(params.batch.rows + first * params.table.words) {}

  template <class Use>
  __device__ __forceinline__ void for_each_position(Use use) const {
    for (int position = thread_in_grid(); position < size; position += threads_in_grid()) {
      use(position);
    }
  }

  __device__ __forceinline__ Key<kInline> key(int position) const {
    return params_.table.template key_of<kInline>(row(position));
  }

  __device__ __forceinline__ uint32_t* ref(uint32_t slot) const {
    return &params_.table.template slot_at<kInline>(slot)->ref;
  }

  __device__ __forceinline__ bool is_bid(uint32_t ref) const {
    return has_bit(ref, 31) & (bidder_of(ref) < size);
  }

  // The key is compared with the bidder's row of the query, which nobody writes.
  __device__ __forceinline__ bool is_bid_for(uint32_t ref, const Key<kInline>& key) const {
    const int bidder = bidder_of(ref);
    return is_bid(ref) & (ref == bid_of(key, bidder)) && params_.table.is_row(key, row(bidder));
  }

  // Starts the prefix sum over the winners. It needs a grid barrier before it and one after.
  template <class HasWon>
  __device__ __forceinline__ auto winners(HasWon has_won) const {
    const auto entry = [=](int position) { return Entry{position, has_won(position)}; };
    return FlagScan(size, params_.block_winners, entry, [](Entry) {});
  }

  const int size;
  uint32_t* const bid_slots;
  int64_t* const index;
  bool* const flag;

 private:
  __device__ __forceinline__ const uint32_t* row(int position) const {
    return rows_ + int64_t{position} * params_.table.words;
  }

  const RoundParams& params_;
  const uint32_t* rows_;
};

// Raises meta->max_probes to the block's largest `probes`. All of a block's threads call this.
__device__ __forceinline__ void raise_max_probes(Meta* meta, uint32_t probes) {
  __shared__ uint32_t most[kCooperativeWarps];
  const uint32_t in_warp = warp_max(probes);
  if (lane_index() == 0) most[warp_index()] = in_warp;
  __syncthreads();
  if (warp_index() > 0) return;
  const uint32_t in_block = warp_max(most[lane_index()]);
  if (lane_index() == 0)
    atomicMax(reinterpret_cast<unsigned long long*>(&meta->max_probes), in_block);
}

inline RoundParams round_params(const Table& table, const Batch& batch, int blocks,
                                Workspace& workspace) {
  // Fewer would spend longer at the barriers, and more would outgrow the cache.
  constexpr int kRowsPerThread = 2;
  return {table, batch, min(blocks * kCooperativeThreads * kRowsPerThread, kMaxRoundRows),
          workspace.take<uint32_t>(batch.count), workspace.take<int>(blocks)};
}

}  // namespace sceneops::hash_ops
