// Decides every undecided box from its list of suppressors, in one launch, however long the chains
// of dependence are. The small kernels that end a pass are here too.
//
// Each thread polls its suppressors' statuses until it knows its own. A box waits only for
// higher-scored ones, and blocks take their ranks in the order in which they start, so any block
// that one waits for is already running. Lanes of one warp exchange statuses by ballot, so a chain
// goes through memory only once in 32 ranks.

#include "ops/common/cuda/for_each.cuh"
#include "ops/nms/cuda/bvh.h"

namespace sceneops::nms_ops::cuda {
namespace {

constexpr int kThreads = 256;

struct DecideParams {
  const Suppressors* lists;
  int size;
  volatile Status* statuses;
  const Round* earlier;  // Null for the first round.
  Round* round;
};

// What a box knows of its suppressors. Their ranks stay in registers, so an update is one round
// trip to memory.
struct SuppressorState {
  int ranks[kListed];
  unsigned pending = 0;  // The entries of its list that are still undecided.
  unsigned peers = 0;    // The suppressors in its own warp, by lane.
  int latest = -1;       // The last pending rank, which is likely to be decided last.
  bool has_kept = false;
  bool has_unknown = false;

  __device__ __forceinline__ void load(const Suppressors& list, int warp_rank) {
    const int count = list.count;
    has_unknown = count > kListed;
#pragma unroll
    for (int i = 0; i < kListed; ++i) ranks[i] = i < count ? list.ranks[i] : 0;
#pragma unroll
    for (int i = 0; i < kListed; ++i) {
      if (i >= count) continue;
      if (ranks[i] < warp_rank) {
        pending |= 1U << i;
      } else {
        peers |= 1U << (ranks[i] - warp_rank);
      }
    }
  }

  __device__ __forceinline__ void update(const DecideParams& params) {
    latest = -1;
    if (pending == 0) return;
    Status statuses[kListed];
#pragma unroll
    for (int i = 0; i < kListed; ++i) {
      statuses[i] = Status::kSuppressed;
      if (has_bit(pending, i)) statuses[i] = params.statuses[ranks[i]];
    }
    unsigned seen = 0;
    pending = 0;
#pragma unroll
    for (int i = 0; i < kListed; ++i) {
      seen |= 1U << static_cast<int>(statuses[i]);
      if (statuses[i] == Status::kUndecided) {
        latest = max(latest, ranks[i]);
        pending |= 1U << i;
      }
    }
    has_kept |= has_bit(seen, static_cast<int>(Status::kKept));
    has_unknown |= has_bit(seen, static_cast<int>(Status::kDeferred));
  }

  // The arguments are the lanes that have each status.
  __device__ __forceinline__ Status status(unsigned undecided, unsigned kept,
                                           unsigned deferred) const {
    if (has_kept || (peers & kept) != 0) return Status::kSuppressed;
    if (pending != 0 || (peers & undecided) != 0) return Status::kUndecided;
    return has_unknown || (peers & deferred) != 0 ? Status::kDeferred : Status::kKept;
  }
};

// Returns when any lane's watched rank is decided, or after `polls` tries. Behind a long chain
// nearly every warp waits, and full updates would starve the one warp that can go on.
__device__ __forceinline__ void await_any(const DecideParams& params, int watched, int polls) {
  for (; polls > 0; --polls) {
    if (ballot(watched >= 0 && params.statuses[watched] != Status::kUndecided) != 0) return;
  }
}

__global__ void __launch_bounds__(kThreads) decide_kernel(const DecideParams params) {
  if (params.earlier && params.earlier->deferred == 0) return;
  __shared__ int block;
  if (threadIdx.x == 0) block = atomicAdd(&params.round->started_blocks, 1);
  __syncthreads();
  const int rank = block * kThreads + threadIdx.x;

  Status status = Status::kSuppressed;
  if (rank < params.size) status = params.statuses[rank];
  SuppressorState suppressors;
  if (status == Status::kUndecided) suppressors.load(params.lists[rank], rank - lane_index());

  unsigned undecided = ballot(status == Status::kUndecided);
  unsigned kept = 0;  // No list holds a box that was kept before this launch.
  unsigned deferred = ballot(status == Status::kDeferred);
  constexpr int kMaxPolls = 256;
  for (int polls = 0; undecided != 0; polls = min(2 * polls + 1, kMaxPolls)) {
    await_any(params, status == Status::kUndecided ? suppressors.latest : -1, polls);
    const bool is_unpublished = status == Status::kUndecided;
    if (is_unpublished) suppressors.update(params);
    for (unsigned was_undecided = 0; undecided != was_undecided && undecided != 0;) {
      was_undecided = undecided;
      if (status == Status::kUndecided) status = suppressors.status(undecided, kept, deferred);
      undecided = ballot(status == Status::kUndecided);
      kept = ballot(status == Status::kKept);
      deferred = ballot(status == Status::kDeferred);
    }
    if (is_unpublished && status != Status::kUndecided) params.statuses[rank] = status;
  }
  if (lane_index() == 0 && deferred != 0) atomicAdd(&params.round->deferred, __popc(deferred));
}

void decide(const Gpu& gpu, const Pass& pass, const Round* earlier, Round* round) {
  launch(decide_kernel, gpu, ceil_div(pass.bvh.size, kThreads), kThreads, 0,
         DecideParams{pass.lists, pass.bvh.size, pass.statuses, earlier, round});
}

struct MarkKept {
  GreedyParams greedy;
  Status* statuses;

  __device__ void operator()(int64_t i) const {
    if (i < *greedy.kept_counts) statuses[greedy.kept_entries[i]] = Status::kKept;
  }
};

struct SummaryParams {
  const Counters* counters;
  uint64_t* summary;
};

__global__ void summary_kernel(const SummaryParams params) {
  *params.summary = Summary::of(*params.counters).bits;
}

}  // namespace

void decide_listed(const Gpu& gpu, const Pass& pass) {
  decide(gpu, pass, nullptr, &pass.counters->first);
}

void decide_relisted(const Gpu& gpu, const Pass& pass) {
  decide(gpu, pass, &pass.counters->first, &pass.counters->second);
}

void mark_kept(const Gpu& gpu, const GreedyParams& greedy_on_ranks, Status* statuses) {
  for_each_item(gpu, greedy_on_ranks.limit, MarkKept{greedy_on_ranks, statuses});
}

void post_summary(const Gpu& gpu, const Counters* counters, uint64_t* summary) {
  launch(summary_kernel, gpu, 1, 1, 0, SummaryParams{counters, summary});
}

}  // namespace sceneops::nms_ops::cuda
