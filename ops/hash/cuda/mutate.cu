// Insert and erase, each in one cooperative launch.
//
// Rows bid for their key's slot with an atomic maximum, which the first occurrence wins. Counting
// the winners along the batch then gives each its place in the heap, as a serial loop would. A slot
// is visited several times, so a batch goes in rounds whose slots stay in the L2 cache.

#include "ops/common/cuda/walk.cuh"
#include "ops/hash/cuda/launchers.h"

namespace sceneops::hash_ops::cuda {
namespace {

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

// What blocks tell each other within a phase.
struct Signals {
  int claims;
  int is_corrupt;
};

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
      : size(static_cast<int>(lesser<int64_t>(job.batch.count - first, job.round_rows))),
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
    return MarkScan(size, job_.block_marks, entry, [](Entry) {});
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
  __shared__ uint32_t most[kWarps];
  const uint32_t in_warp = ~least_in_warp(~probes);
  if (lane_index() == 0) most[warp_index()] = in_warp;
  __syncthreads();
  if (warp_index() > 0) return;
  const uint32_t in_block = ~least_in_warp(~most[lane_index()]);
  if (lane_index() == 0) atomicMax(reinterpret_cast<unsigned long long*>(&meta->reach), in_block);
}

struct InsertJob : MutationJob {
  bool* ok;
  Outcome* outcome;
  Signals* signals;
  bool* is_outbid;  // For each position of a round. It spares reading the slots again.
};

template <int kInline>
class Inserter {
 public:
  __device__ __forceinline__ explicit Inserter(const InsertJob& job)
      : job_(job), table_(job.table), signals_(job.signals) {}

  __device__ __forceinline__ void run() {
    const Meta meta = *table_.meta;
    if (thread_in_grid() == 0) *job_.signals = {};
    Round<kInline>(job_, 0).for_each_position([&](int at) { job_.is_outbid[at] = false; });
    sync_grid();
    if (!meta.is_valid(table_.capacity, table_.slot_count)) return fail(0, Outcome::kCorrupt);
    if (!job_.batch.is_usable(0)) return fail(0, Outcome::kDoesNotFit);
    size_ = static_cast<int>(meta.size);
    tombstones_ = static_cast<uint32_t>(meta.tombstones);
    for (int64_t first = 0; first < job_.batch.count; first += job_.round_rows) {
      const Round<kInline> round(job_, first);
      const Outcome outcome = insert(round);
      if (outcome != Outcome::kDone) return fail(first + round.size, outcome);
    }
    extend_reach(table_.meta, reach_);
    if (thread_in_grid() == 0) table_.meta->size = size_;
    report(Outcome::kDone);
  }

 private:
  __device__ __forceinline__ Outcome insert(const Round<kInline>& round) {
    const int room = table_.capacity - size_;
    round.for_each_position(
        [&](int position) { round.bid_slots[position] = bid(round, position); });
    sync_grid();
    const auto winners = round.winners([&](int at) { return round.flag[at] > job_.is_outbid[at]; });
    if (thread_in_grid() == 0) signals_->claims = 0;
    sync_grid();
    // Set in this phase alone, so that all threads read one value after it.
    if (has_found_no_slot_) signals_->is_corrupt = 1;
    const int added = winners.visit([&](int position, Entry entry, int rank) {
      round.flag[position] = entry.is_marked;
      job_.is_outbid[position] = false;
      if (entry.is_marked && rank < room) commit(round, position, table_.heap[size_ + rank]);
    });
    sync_grid();
    if (added > room) return Outcome::kDoesNotFit;
    if (signals_->is_corrupt != 0) return Outcome::kCorrupt;
    size_ += added;
    if (added == round.size) return Outcome::kDone;
    // The rows that lost read their index from the winner's slot.
    round.for_each_position([&](int position) {
      const uint32_t slot = round.bid_slots[position];
      if (slot == kNoSlot || round.flag[position]) return;
      round.index[position] = greater(table_.index_of(*round.ref(slot)), 0);
    });
    return Outcome::kDone;
  }

  // Returns the slot for which the row bid, and flags the row if it took the lead. A key that the
  // map holds gets its index instead.
  __device__ __forceinline__ uint32_t bid(const Round<kInline>& round, int position) {
    // A round that cannot fit might fill the table, and every probe would then go all round it.
    const int64_t most_filled = int64_t{size_} + tombstones_ + round.size;
    const bool counts_claims = 8 * most_filled > 7 * int64_t{table_.slot_count};
    const auto limit = static_cast<uint32_t>(lesser<int64_t>(most_filled, table_.slot_count));
    const Key<kInline> key = round.key(position);
    const uint32_t own = bid_of(key, position);
    round.flag[position] = false;
    uint32_t place = key.home;
    uint32_t tombstones = 0;
    uint32_t previous = kEmpty;
    for (uint32_t probes = 1; probes <= limit; ++probes, place = table_.next(place)) {
      const Slot<kInline> slot = *table_.slot_at<kInline>(place);
      if (const int index = table_.match(slot, key); index != kNoIndex) {
        round.index[position] = index;
        return kNoSlot;
      }
      uint32_t ref = slot.ref;
      if (ref == kEmpty) ref = atomicCAS(round.ref(place), kEmpty, own);
      if (ref == kEmpty) {
        reach_ = greater(reach_, probes);
        if (counts_claims) atomicAdd(&job_.signals->claims, 1);
        round.flag[position] = true;
        return place;
      }
      if (round.is_bid_for(ref, key)) {
        if (ref < own) ref = atomicMax(round.ref(place), own);
        if (ref < own) job_.is_outbid[bidder_of(ref)] = round.flag[position] = true;
        return place;
      }
      if (probes % 64 == 0 && is_hopeless()) return kNoSlot;
      // A damaged table may have no empty slot, so the search ends at the first sign of that.
      const bool is_sound =
          ref == kTombstone
              ? ++tombstones <= tombstones_
              : ref != previous && (table_.index_of(ref) != kNoIndex || round.is_bid(ref));
      if (!is_sound) break;
      previous = ref;
    }
    has_found_no_slot_ = true;
    return kNoSlot;
  }

  __device__ __forceinline__ bool is_hopeless() const {
    return signals_->claims > table_.capacity - size_;
  }

  __device__ __forceinline__ void commit(const Round<kInline>& round, int position, int index) {
    if (!is_inside(index, table_.capacity) || table_.live[index] != 0) {
      signals_->is_corrupt = 1;
      return;
    }
    table_.add(round.key(position), round.bid_slots[position], index);
    round.index[position] = index;
  }

  // Every slot that was won had been empty, so emptying them restores the map exactly.
  __device__ __forceinline__ void fail(int64_t tried, Outcome outcome) const {
    for (int64_t row = thread_in_grid(); row < job_.batch.count; row += threads_in_grid()) {
      if (row < tried && job_.batch.flag[row]) {
        const uint32_t slot = job_.bid_slots[row];
        table_.remove<kInline>(slot, table_.index_of(table_.slot_at<kInline>(slot)->ref), kEmpty);
      }
      job_.batch.answer(row, kNoIndex);
    }
    if (thread_in_grid() == 0 && !job_.outcome) ++table_.meta->failed_inserts;
    report(outcome);
  }

  __device__ __forceinline__ void report(Outcome outcome) const {
    if (thread_in_grid() > 0) return;
    *job_.ok = outcome == Outcome::kDone;
    if (job_.outcome) *job_.outcome = outcome;
  }

  const InsertJob& job_;
  const Table& table_;
  volatile Signals* signals_;
  int size_ = 0;
  uint32_t tombstones_ = 0;
  uint32_t reach_ = 0;
  bool has_found_no_slot_ = false;
};

template <int kInline>
__global__ void __launch_bounds__(kCooperativeThreads) insert_kernel(const InsertJob job) {
  Inserter<kInline>(job).run();
}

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
  sync_grid();
  // Only the earliest bid in time saw the key's index. It tells the winner.
  round.for_each_position([&](int position) {
    if (job.displaced[position] == kNoIndex) return;
    round.index[bidder_of(*round.ref(round.bid_slots[position]))] = job.displaced[position];
  });
  const auto winners = round.winners([&](int position) {
    const uint32_t slot = round.bid_slots[position];
    return slot != kNoSlot && *round.ref(slot) == bid_of(round.key(position), position);
  });
  sync_grid();
  const int erased = winners.visit([&](int position, Entry entry, int rank) {
    round.flag[position] = entry.is_marked;
    if (!entry.is_marked) return;
    const auto index = static_cast<int>(round.index[position]);
    job.table.remove<kInline>(round.bid_slots[position], index, kTombstone);
    if (rank < size) job.table.heap[size - 1 - rank] = index;
  });
  sync_grid();
  return lesser(erased, size);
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
  sync_grid();
  uint32_t reach = 0;
  for (int64_t index = thread_in_grid(); index < table.capacity; index += threads_in_grid()) {
    if (table.live[index] != 0) reach = greater(reach, place_again<kInline>(table, index));
  }
  extend_reach(table.meta, reach);
}

template <int kInline>
__global__ void __launch_bounds__(kCooperativeThreads) erase_kernel(const EraseJob job) {
  const Table& table = job.table;
  const Meta meta = *table.meta;
  if (!meta.is_valid(table.capacity, table.slot_count)) {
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

MutationJob mutation_of(const Table& table, const Batch& batch, int blocks, Carver& memory) {
  // Fewer would spend longer at the barriers, and more would outgrow the cache.
  constexpr int kRowsEach = 2;
  return {table, batch, lesser(blocks * kCooperativeThreads * kRowsEach, kMaxRoundRows),
          memory.take<uint32_t>(batch.count), memory.take<int>(blocks)};
}

}  // namespace

cudaError_t launch_insert(const Gpu& gpu, const Table& table, const Insertion& insertion,
                          Outcome* outcome, Carver& memory) {
  const int blocks = cooperative_blocks(gpu, greater<int64_t>(insertion.batch.count, 1));
  const MutationJob mutation = mutation_of(table, insertion.batch, blocks, memory);
  const InsertJob job{mutation, insertion.ok, outcome, memory.take<Signals>(1),
                      memory.take<bool>(mutation.round_rows)};
  if (memory.is_only_counting()) return cudaSuccess;
  return with_layout(table.words, [&](auto words) {
    return launch_cooperative(insert_kernel<words.value>, gpu, blocks, kCooperativeThreads, job);
  });
}

cudaError_t launch_erase(const Gpu& gpu, const Table& table, const Batch& batch, Carver& memory) {
  // Even a small batch may be the one that leaves too many tombstones.
  const int blocks = cooperative_blocks(gpu, greater<int64_t>(batch.count, table.slot_count / 16));
  const MutationJob mutation = mutation_of(table, batch, blocks, memory);
  const EraseJob job{mutation, memory.take<int>(mutation.round_rows)};
  if (memory.is_only_counting()) return cudaSuccess;
  return with_layout(table.words, [&](auto words) {
    return launch_cooperative(erase_kernel<words.value>, gpu, blocks, kCooperativeThreads, job);
  });
}

}  // namespace sceneops::hash_ops::cuda
