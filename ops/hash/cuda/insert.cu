// Inserts a batch, or leaves the map exactly as it was.

#include "ops/hash/cuda/rounds.cuh"

namespace sceneops::hash_ops::cuda {
namespace {

// What blocks tell each other within a phase.
struct Signals {
  int claims;
  int is_corrupt;
};

struct InsertJob : MutationJob {
  bool* ok;
  Outcome* outcome;
  Signals* signals;
  bool raises_later;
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
    grid_sync();
    if (!table_.accepts(meta)) return fail(0, Outcome::kCorrupt);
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
    // On seeing the outcome, the host may hand the map to another stream.
    if (job_.outcome) grid_sync();
    report(Outcome::kDone);
  }

 private:
  __device__ __forceinline__ Outcome insert(const Round<kInline>& round) {
    const int room = table_.capacity - size_;
    round.for_each_position(
        [&](int position) { round.bid_slots[position] = bid(round, position); });
    grid_sync();
    const auto winners = round.winners([&](int at) { return round.flag[at] > job_.is_outbid[at]; });
    if (thread_in_grid() == 0) signals_->claims = 0;
    grid_sync();
    // Set in this phase alone, so that all threads read one value after it.
    if (has_found_no_slot_) signals_->is_corrupt = 1;
    const int added = winners.visit([&](int position, Entry entry, int rank) {
      round.flag[position] = entry.is_flagged;
      job_.is_outbid[position] = false;
      if (entry.is_flagged && rank < room) commit(round, position, table_.heap[size_ + rank]);
    });
    grid_sync();
    if (added > room) return Outcome::kDoesNotFit;
    if (signals_->is_corrupt != 0) return Outcome::kCorrupt;
    size_ += added;
    if (added == round.size) return Outcome::kDone;
    // The rows that lost read their index from the winner's slot.
    round.for_each_position([&](int position) {
      const uint32_t slot = round.bid_slots[position];
      if (slot == kNoSlot || round.flag[position]) return;
      round.index[position] = max(table_.index_of(*round.ref(slot)), 0);
    });
    return Outcome::kDone;
  }

  // Returns the slot for which the row bid, and flags the row if it took the lead. A key that the
  // map holds gets its index instead.
  __device__ __forceinline__ uint32_t bid(const Round<kInline>& round, int position) {
    // A round that cannot fit might fill the table, and every probe would then go all round it.
    const int64_t most_filled = int64_t{size_} + tombstones_ + round.size;
    const bool counts_claims = 8 * most_filled > 7 * int64_t{table_.slot_count};
    const auto limit = static_cast<uint32_t>(min<int64_t>(most_filled, table_.slot_count));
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
        reach_ = max(reach_, probes);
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
    if (thread_in_grid() == 0 && !job_.outcome) {
      ++table_.meta->failed_inserts;
      const bool rings = job_.raises_later && outcome == Outcome::kDoesNotFit;
      if (rings && table_.alarms != nullptr) table_.alarms->overflowed = table_.meta;
    }
    report(outcome);
  }

  __device__ __forceinline__ void report(Outcome outcome) const {
    if (thread_in_grid() > 0) return;
    *job_.ok = outcome == Outcome::kDone;
    if (!job_.outcome) return;
    __threadfence();
    *job_.outcome = outcome;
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

}  // namespace

cudaError_t launch_insert(const Gpu& gpu, const Table& table, const Insertion& insertion,
                          Outcome* outcome, Workspace& memory) {
  const int blocks = cooperative_blocks(gpu, max<int64_t>(insertion.batch.count, 1));
  const MutationJob mutation = mutation_of(table, insertion.batch, blocks, memory);
  const InsertJob job{mutation,
                      insertion.ok,
                      outcome,
                      memory.take<Signals>(1),
                      insertion.raises_later,
                      memory.take<bool>(mutation.round_rows)};
  if (memory.is_sizing()) return cudaSuccess;
  return with_layout(table.words, [&](auto words) {
    return launch_cooperative(insert_kernel<words.value>, gpu, blocks, kCooperativeThreads, job);
  });
}

}  // namespace sceneops::hash_ops::cuda
