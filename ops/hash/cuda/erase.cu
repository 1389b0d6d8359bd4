// Erases a batch, and rebuilds a table that has too many tombstones.

#include "ops/hash/cuda/rounds.cuh"

namespace sceneops::hash_ops::cuda {
namespace {

struct EraseJob : MutationJob {
  int* displaced;  // For each position of a round, the index whose ref its bid replaced.
};

// Returns the slot for which the row bid.
template <int kInline>
__device__ __forceinline__ uint32_t bid_to_erase(const EraseJob& job, const Round<kInline>& round,
                                                 int position, uint32_t probes) {
  const Table& table = job.table;
  const Key<kInline> key = round.key(position);
  job.displaced[position] = kNoIndex;
  for (uint32_t place = key.home; probes > 0; --probes, place = table.next(place)) {
    const Slot<kInline> slot = *table.slot_at<kInline>(place);
    if (slot.ref == kEmpty) break;
    if (table.match(slot, key) == kNoIndex && !round.is_bid_for(slot.ref, key)) continue;
    const uint32_t own = bid_of(key, position);
    if (slot.ref < own) job.displaced[position] = table.index_of(atomicMax(round.ref(place), own));
    return place;
  }
  return kNoSlot;
}

// Returns the number of keys erased.
template <int kInline>
__device__ __forceinline__ int erase_round(const EraseJob& job, int64_t first, int size,
                                           uint32_t reach) {
  const Round<kInline> round(job, first);
  round.for_each_position([&](int position) {
    const uint32_t probes = job.batch.is_usable(first + position) ? reach : 0;
    round.bid_slots[position] = bid_to_erase(job, round, position, probes);
    round.index[position] = 0;
  });
  grid_sync();
  // Only the earliest bid in time saw the key's index. It tells the winner.
  round.for_each_position([&](int position) {
    if (job.displaced[position] == kNoIndex) return;
    round.index[bidder_of(*round.ref(round.bid_slots[position]))] = job.displaced[position];
  });
  const auto winners = round.winners([&](int position) {
    const uint32_t slot = round.bid_slots[position];
    return slot != kNoSlot && *round.ref(slot) == bid_of(round.key(position), position);
  });
  grid_sync();
  const int erased = winners.visit([&](int position, Entry entry, int rank) {
    round.flag[position] = entry.is_flagged;
    if (!entry.is_flagged) return;
    const auto index = static_cast<int>(round.index[position]);
    job.table.remove<kInline>(round.bid_slots[position], index, kTombstone);
    if (rank < size) job.table.heap[size - 1 - rank] = index;
  });
  grid_sync();
  return min(erased, size);
}

// Returns the probes that it took.
template <int kInline>
__device__ __forceinline__ uint32_t place_again(const Table& table, int index) {
  const Key<kInline> key = table.key_of<kInline>(table.key_row(index));
  const uint32_t ref = index + kFirstIndex;
  for (uint32_t place = key.home, probes = 1;; place = table.next(place), ++probes) {
    const uint32_t found = atomicCAS(&table.slot_at<kInline>(place)->ref, kEmpty, ref);
    if (found == kEmpty) {
      *table.slot_at<kInline>(place) = key.slot(ref);
      return probes;
    }
    if (table.is_row(key, table.key_row(table.index_of(found)))) {
      table.meta->tombstones = kHoldsAKeyTwice;
      return 0;
    }
  }
}

template <int kInline>
__device__ __forceinline__ void drop_tombstones(const Table& table) {
  for (int64_t slot = thread_in_grid(); slot < table.slot_count; slot += threads_in_grid()) {
    *table.slot_at<kInline>(slot) = {};
  }
  if (thread_in_grid() == 0) table.meta->tombstones = table.meta->reach = 0;
  grid_sync();
  uint32_t reach = 0;
  for (int64_t index = thread_in_grid(); index < table.capacity; index += threads_in_grid()) {
    if (table.live[index] != 0) reach = max(reach, place_again<kInline>(table, index));
  }
  extend_reach(table.meta, reach);
}

template <int kInline>
__global__ void __launch_bounds__(kCooperativeThreads) erase_kernel(const EraseJob job) {
  const Table& table = job.table;
  const Meta meta = *table.meta;
  if (!table.accepts(meta)) {
    for (int64_t row = thread_in_grid(); row < job.batch.count; row += threads_in_grid()) {
      job.batch.answer(row, kNoIndex);
    }
    return;
  }
  auto size = static_cast<int>(meta.size);
  for (int64_t first = 0; first < job.batch.count; first += job.round_rows) {
    size -= erase_round<kInline>(job, first, size, static_cast<uint32_t>(meta.reach));
  }
  const int64_t tombstones = meta.tombstones + meta.size - size;
  if (thread_in_grid() == 0) {
    table.meta->size = size;
    table.meta->tombstones = tombstones;
  }
  if (tombstones > table.slot_count / 4) drop_tombstones<kInline>(table);
}

}  // namespace

cudaError_t launch_erase(const Gpu& gpu, const Table& table, const Batch& batch,
                         Workspace& memory) {
  // Even a small batch may be the one that leaves too many tombstones.
  const int blocks = cooperative_blocks(gpu, max<int64_t>(batch.count, table.slot_count / 16));
  const MutationJob mutation = mutation_of(table, batch, blocks, memory);
  const EraseJob job{mutation, memory.take<int>(mutation.round_rows)};
  if (memory.is_sizing()) return cudaSuccess;
  return with_layout(table.words, [&](auto words) {
    return launch_cooperative(erase_kernel<words.value>, gpu, blocks, kCooperativeThreads, job);
  });
}

}  // namespace sceneops::hash_ops::cuda
