// Inserts a batch in the steps of rounds.cuh. If it does not fit, the map is left as it was.

#include "ops/hash/cuda/rounds.cuh"

namespace sceneops::hash_ops {
namespace {

// What blocks tell each other between two grid barriers.
struct Signals {
  int claims;  // The empty slots taken in this round. Counted only if the table might fill up.
  int is_corrupt;
};

struct InsertKernelParams : RoundParams {
  bool* ok;
  InsertStatus* status;
  Signals* signals;
  bool raises_later;
  bool* is_outbid;  // For each position of a round. It spares reading the slots again.
};

template <int kInline>
class Inserter {
 public:
  __device__ __forceinline__ explicit Inserter(const InsertKernelParams& params)
      : params_(params), table_(params.table), signals_(params.signals) {}

  __device__ __forceinline__ void run() {
    const Meta meta = *table_.meta;
    if (thread_in_grid() == 0) *params_.signals = {};
    Round<kInline>(params_, 0).for_each_position([&](int at) { params_.is_outbid[at] = false; });
    grid_sync();
    if (!table_.accepts(meta)) return fail(0, InsertStatus::kCorrupt);
    if (!params_.batch.is_usable(0)) return fail(0, InsertStatus::kDoesNotFit);
    size_ = static_cast<int>(meta.size);
    tombstones_ = static_cast<uint32_t>(meta.tombstones);
    for (int64_t first = 0; first < params_.batch.count; first += params_.round_rows) {
      const Round<kInline> round(params_, first);
      const InsertStatus status = insert(round);
      if (status != InsertStatus::kDone) return fail(first + round.size, status);
    }
    raise_max_probes(table_.meta, max_probes_);
    if (thread_in_grid() == 0) table_.meta->size = size_;
    // On seeing the status, the host may hand the map to another stream.
    if (params_.status) grid_sync();
    report(InsertStatus::kDone);
  }

 private:
  __device__ __forceinline__ InsertStatus insert(const Round<kInline>& round) {
    const int room = table_.capacity - size_;
    round.for_each_position(
        [&](int position) { round.bid_slots[position] = bid(round, position); });
    grid_sync();
    const auto winners =
        round.winners([&](int at) { return round.flag[at] > params_.is_outbid[at]; });
    if (thread_in_grid() == 0) signals_->claims = 0;
    grid_sync();
    // Written only between these two barriers, so that all threads then read the same value.
    if (has_found_no_slot_) signals_->is_corrupt = 1;
    const int added = winners.visit([&](int position, Entry entry, int rank) {
      round.flag[position] = entry.is_flagged;
      params_.is_outbid[position] = false;
      if (entry.is_flagged && rank < room) commit(round, position, table_.heap[size_ + rank]);
    });
    grid_sync();
    if (added > room) return InsertStatus::kDoesNotFit;
    if (signals_->is_corrupt != 0) return InsertStatus::kCorrupt;
    size_ += added;
    if (added == round.size) return InsertStatus::kDone;
    // The rows that lost read their index from the winner's slot.
    round.for_each_position([&](int position) {
      const uint32_t slot = round.bid_slots[position];
      if (slot == kNoSlot || round.flag[position]) return;
      round.index[position] = max(table_.index_of(*round.ref(slot)), 0);
    });
    return InsertStatus::kDone;
  }

  // Returns the slot for which the row bid, and flags the row if its bid was the highest so far. A
  // key that the map holds gets its index instead.
  __device__ __forceinline__ uint32_t bid(const Round<kInline>& round, int position) {
    // A round that cannot fit might fill the table, and every search would then visit all slots.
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
        max_probes_ = max(max_probes_, probes);
        if (counts_claims) atomicAdd(&params_.signals->claims, 1);
        round.flag[position] = true;
        return place;
      }
      if (round.is_bid_for(ref, key)) {
        if (ref < own) ref = atomicMax(round.ref(place), own);
        if (ref < own) params_.is_outbid[bidder_of(ref)] = round.flag[position] = true;
        return place;
      }
      if (probes % 64 == 0 && must_overflow()) return kNoSlot;
      // A damaged table may have no empty slot, so the search ends at the first sign of that.
      const bool is_plausible =
          ref == kTombstone
              ? ++tombstones <= tombstones_
              : ref != previous && (table_.index_of(ref) != kNoIndex || round.is_bid(ref));
      if (!is_plausible) break;
      previous = ref;
    }
    has_found_no_slot_ = true;
    return kNoSlot;
  }

  __device__ __forceinline__ bool must_overflow() const {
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
  __device__ __forceinline__ void fail(int64_t tried, InsertStatus status) const {
    for (int64_t row = thread_in_grid(); row < params_.batch.count; row += threads_in_grid()) {
      if (row < tried && params_.batch.flag[row]) {
        const uint32_t slot = params_.bid_slots[row];
        table_.remove<kInline>(slot, table_.index_of(table_.slot_at<kInline>(slot)->ref), kEmpty);
      }
      params_.batch.set_result(row, kNoIndex);
    }
    if (thread_in_grid() == 0 && !params_.status) {
      ++table_.meta->failed_inserts;
      const bool is_reported = params_.raises_later && status == InsertStatus::kDoesNotFit;
      if (is_reported && table_.errors != nullptr) table_.errors->overflowed = table_.meta;
    }
    report(status);
  }

  __device__ __forceinline__ void report(InsertStatus status) const {
    if (thread_in_grid() > 0) return;
    *params_.ok = status == InsertStatus::kDone;
    if (!params_.status) return;
    __threadfence();
    *params_.status = status;
  }

  const InsertKernelParams& params_;
  const Table& table_;
  volatile Signals* signals_;
  int size_ = 0;
  uint32_t tombstones_ = 0;
  uint32_t max_probes_ = 0;
  bool has_found_no_slot_ = false;
};

template <int kInline>
__global__ void __launch_bounds__(kCooperativeThreads)
    insert_kernel(const InsertKernelParams params) {
  Inserter<kInline>(params).run();
}

// `status` is null or written once, so it may be host memory.
void launch_insert(const Gpu& gpu, const Table& table, const InsertParams& call,
                   InsertStatus* status) {
  const int blocks = cooperative_blocks(gpu, max<int64_t>(call.batch.count, 1));
  with_workspace([&](Workspace& workspace) {
    const RoundParams rounds = round_params(table, call.batch, blocks, workspace);
    const InsertKernelParams params{rounds,
                                    call.ok,
                                    status,
                                    workspace.take<Signals>(1),
                                    call.raises_later,
                                    workspace.take<bool>(rounds.round_rows)};
    if (workspace.is_sizing()) return;
    dispatch_layout(table.words, [&](auto words) {
      launch_cooperative(insert_kernel<words.value>, gpu, blocks, kCooperativeThreads, params);
    });
  });
}

}  // namespace

InsertStatus insert(const Gpu& gpu, const Table& table, const InsertParams& params) {
  if (!params.is_checked) {
    launch_insert(gpu, table, params, nullptr);
    return InsertStatus::kDone;
  }
  const PinnedBuffer<InsertStatus> status(gpu, InsertStatus::kPending);
  launch_insert(gpu, table, params, status.on_device());
  return status.poll();
}

}  // namespace sceneops::hash_ops
