// Erases a batch in the steps of rounds.cuh. If over a quarter of the slots are then tombstones,
// the same launch rehashes the table.

#include "ops/hash/cuda/rounds.cuh"

namespace sceneops::hash_ops {
namespace {

struct EraseKernelParams : RoundParams {
  int* displaced;  // For each position of a round, the index whose ref its bid replaced.
};

// Returns the slot for which the row bid.
template <int kInline>
__device__ __forceinline__ uint32_t bid_to_erase(const EraseKernelParams& params,
                                                 const Round<kInline>& round, int position,
                                                 uint32_t probes) {
  const Table& table = params.table;
  const Key<kInline> key = round.key(position);
  params.displaced[position] = kNoIndex;
  for (uint32_t place = key.home; probes > 0; --probes, place = table.next(place)) {
    const Slot<kInline> slot = *table.slot_at<kInline>(place);
    if (slot.ref == kEmpty) break;
    if (table.match(slot, key) == kNoIndex && !round.is_bid_for(slot.ref, key)) continue;
    const uint32_t own = bid_of(key, position);
    if (slot.ref < own)
      params.displaced[position] = table.index_of(atomicMax(round.ref(place), own));
    return place;
  }
  return kNoSlot;
}

// Returns the number of keys erased.
template <int kInline>
__device__ __forceinline__ int erase_round(const EraseKernelParams& params, int64_t first, int size,
                                           uint32_t max_probes) {
  const Round<kInline> round(params, first);
  round.for_each_position([&](int position) {
    const uint32_t probes = params.batch.is_usable(first + position) ? max_probes : 0;
    round.bid_slots[position] = bid_to_erase(params, round, position, probes);
    round.index[position] = 0;
  });
  grid_sync();
  // Only the bid that arrived first saw the key's index, so it passes that to the winner.
  round.for_each_position([&](int position) {
    if (params.displaced[position] == kNoIndex) return;
    round.index[bidder_of(*round.ref(round.bid_slots[position]))] = params.displaced[position];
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
    params.table.remove<kInline>(round.bid_slots[position], index, kTombstone);
    if (rank < size) params.table.heap[size - 1 - rank] = index;
  });
  grid_sync();
  return min(erased, size);
}

// Returns the number of probes that it took.
template <int kInline>
__device__ __forceinline__ uint32_t reinsert(const Table& table, int index) {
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
__device__ __forceinline__ void rehash(const Table& table) {
  for (int64_t slot = thread_in_grid(); slot < table.slot_count; slot += threads_in_grid()) {
    *table.slot_at<kInline>(slot) = {};
  }
  if (thread_in_grid() == 0) table.meta->tombstones = table.meta->max_probes = 0;
  grid_sync();
  uint32_t max_probes = 0;
  for (int64_t index = thread_in_grid(); index < table.capacity; index += threads_in_grid()) {
    if (table.live[index] != 0) max_probes = max(max_probes, reinsert<kInline>(table, index));
  }
  raise_max_probes(table.meta, max_probes);
}

template <int kInline>
__global__ void __launch_bounds__(kCooperativeThreads)
    erase_kernel(const EraseKernelParams params) {
  const Table& table = params.table;
  const Meta meta = *table.meta;
  if (!table.accepts(meta)) {
    for (int64_t row = thread_in_grid(); row < params.batch.count; row += threads_in_grid()) {
      params.batch.set_result(row, kNoIndex);
    }
    return;
  }
  auto size = static_cast<int>(meta.size);
  for (int64_t first = 0; first < params.batch.count; first += params.round_rows) {
    size -= erase_round<kInline>(params, first, size, static_cast<uint32_t>(meta.max_probes));
  }
  const int64_t tombstones = meta.tombstones + meta.size - size;
  if (thread_in_grid() == 0) {
    table.meta->size = size;
    table.meta->tombstones = tombstones;
  }
  if (tombstones > table.slot_count / 4) rehash<kInline>(table);
}

}  // namespace

void erase(const Gpu& gpu, const Table& table, const Batch& batch) {
  // Enough blocks for a rehash, which even a small batch may set off.
  const int blocks = cooperative_blocks(gpu, max<int64_t>(batch.count, table.slot_count / 16));
  with_workspace([&](Workspace& workspace) {
    const RoundParams rounds = round_params(table, batch, blocks, workspace);
    const EraseKernelParams params{rounds, workspace.take<int>(rounds.round_rows)};
    if (workspace.is_sizing()) return;
    dispatch_layout(table.words, [&](auto words) {
      launch_cooperative(erase_kernel<words.value>, gpu, blocks, kCooperativeThreads, params);
    });
  });
}

}  // namespace sceneops::hash_ops
