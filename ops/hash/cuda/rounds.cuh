// What insert and erase share. Each is one cooperative launch.
//
// Rows bid for their key's slot with an atomic maximum, which the first occurrence wins. Counting
// the winners along the batch then gives each its place in the heap, as a serial loop would. A slot
// is visited several times, so a batch goes in rounds whose slots stay in the L2 cache.

#pragma once

#include "ops/common/cuda/scan.cuh"
#include "ops/hash/cuda/launchers.h"

namespace sceneops::hash_ops::cuda {

constexpr uint32_t kNoSlot = UINT32_MAX;

// A bid is a ref with the top bit, which no other has; then bits of the key's hash, which spare
// most comparisons of keys; then the complement of the row's position in its round.
constexpr int kPositionBits = 20;
constexpr int kMaxRoundRows = 1 << kPositionBits;

template <int kInline>
__device__ __forceinline__ uint32_t bid_of(const Key<kInline>& key, int position) {
  return 1U << 31 | key.tag << kPositionBits | (kMaxRoundRows - 1 - position);
}

__device__ __forceinline__ int bidder_of(uint32_t bid) {
  return static_cast<int>(~bid % kMaxRoundRows);
}

struct MutationJob {
  Table table;
  Batch batch;
  int round_rows;
  uint32_t* bid_slots;  // For each row, the slot for which it bid, or kNoSlot.
  int* block_marks;
};

template <int kInline>
class Round {
 public:
  __device__ __forceinline__ Round(const MutationJob& job, int64_t first)
      : size(static_cast<int>(min<int64_t>(job.batch.count - first, job.round_rows))),
        bid_slots(job.bid_slots + first),
        index(job.batch.index + first),
        flag(job.batch.flag + first),
        job_(job),
        rows_(job.batch.rows + first * job.table.words) {}

  template <class Use>
  __device__ __forceinline__ void for_each_position(Use use) const {
    for (int position = thread_in_grid(); position < size; position += threads_in_grid()) {
      use(position);
    }
  }

  __device__ __forceinline__ Key<kInline> key(int position) const {
    return job_.table.template key_of<kInline>(row(position));
  }

  __device__ __forceinline__ uint32_t* ref(uint32_t slot) const {
    return &job_.table.template slot_at<kInline>(slot)->ref;
  }

  __device__ __forceinline__ bool is_bid(uint32_t ref) const {
    return has_bit(ref, 31) & (bidder_of(ref) < size);
  }

  // The key is compared with the bidder's row of the query, which nobody writes.
  __device__ __forceinline__ bool is_bid_for(uint32_t ref, const Key<kInline>& key) const {
    const int bidder = bidder_of(ref);
    return is_bid(ref) & (ref == bid_of(key, bidder)) && job_.table.is_row(key, row(bidder));
  }

  // Counts the winners, after a grid barrier. Another must follow.
  template <class HasWon>
  __device__ __forceinline__ auto winners(HasWon has_won) const {
    const auto entry = [=](int position) { return Entry{position, has_won(position)}; };
    return FlagScan(size, job_.block_marks, entry, [](Entry) {});
  }

  const int size;
  uint32_t* const bid_slots;
  int64_t* const index;
  bool* const flag;

 private:
  __device__ __forceinline__ const uint32_t* row(int position) const {
    return rows_ + int64_t{position} * job_.table.words;
  }

  const MutationJob& job_;
  const uint32_t* rows_;
};

// All of a block's threads call this.
__device__ __forceinline__ void extend_reach(Meta* meta, uint32_t probes) {
  __shared__ uint32_t most[kCooperativeWarps];
  const uint32_t in_warp = warp_max(probes);
  if (lane_index() == 0) most[warp_index()] = in_warp;
  __syncthreads();
  if (warp_index() > 0) return;
  const uint32_t in_block = warp_max(most[lane_index()]);
  if (lane_index() == 0) atomicMax(reinterpret_cast<unsigned long long*>(&meta->reach), in_block);
}

inline MutationJob mutation_of(const Table& table, const Batch& batch, int blocks,
                               Workspace& memory) {
  // Fewer would spend longer at the barriers, and more would outgrow the cache.
  constexpr int kRowsEach = 2;
  return {table, batch, min(blocks * kCooperativeThreads * kRowsEach, kMaxRoundRows),
          memory.take<uint32_t>(batch.count), memory.take<int>(blocks)};
}

}  // namespace sceneops::hash_ops::cuda
