// Decides every open box from its list of suppressors, in one launch however deep they depend on
// each other. The small kernels that end a pass are here too.
//
// Each thread watches its suppressors' fates until it knows its own. A box waits only for better
// ones, and blocks take ranks in the order in which they start, so what it waits for is running.
// Lanes of one warp tell each other directly: a chain passes through memory once in 32 ranks.

#include "ops/common/cuda/warp.cuh"
#include "ops/nms/cuda/launchers.h"

namespace sceneops::nms_ops::cuda {
namespace {

constexpr int kThreads = 256;

struct DecideJob {
  const Suppressors* lists;
  int size;
  volatile Fate* fates;
  const Round* earlier;  // Null for the first round.
  Round* round;
};

// What a box knows of its suppressors. Its list stays in registers, so an update is one trip to
// memory.
struct Watch {
  int rivals[kListed];
  unsigned pending = 0;  // Entries of its list that are still open.
  unsigned peers = 0;    // Lanes of its own warp.
  int latest = -1;       // The worst rank among those entries, which is likely to be decided last.
  bool has_kept = false;
  bool has_unknown = false;

  __device__ __forceinline__ void load(const Suppressors& list, int warp_rank) {
    const int count = list.count;
    has_unknown = count > kListed;
#pragma unroll
    for (int i = 0; i < kListed; ++i) rivals[i] = i < count ? list.ranks[i] : 0;
#pragma unroll
    for (int i = 0; i < kListed; ++i) {
      if (i >= count) continue;
      if (rivals[i] < warp_rank) {
        pending |= 1U << i;
      } else {
        peers |= 1U << (rivals[i] - warp_rank);
      }
    }
  }

  __device__ __forceinline__ void update(const DecideJob& job) {
    latest = -1;
    if (pending == 0) return;
    Fate fates[kListed];
#pragma unroll
    for (int i = 0; i < kListed; ++i) {
      fates[i] = Fate::kDropped;
      if (has_bit(pending, i)) fates[i] = job.fates[rivals[i]];
    }
    unsigned seen = 0;
    pending = 0;
#pragma unroll
    for (int i = 0; i < kListed; ++i) {
      seen |= 1U << static_cast<int>(fates[i]);
      if (fates[i] == Fate::kOpen) {
        latest = max(latest, rivals[i]);
        pending |= 1U << i;
      }
    }
    has_kept |= has_bit(seen, static_cast<int>(Fate::kKept));
    has_unknown |= has_bit(seen, static_cast<int>(Fate::kDeferred));
  }

  // Given the lanes that have each fate.
  __device__ __forceinline__ Fate fate(unsigned open, unsigned kept, unsigned deferred) const {
    if (has_kept || (peers & kept) != 0) return Fate::kDropped;
    if (pending != 0 || (peers & open) != 0) return Fate::kOpen;
    return has_unknown || (peers & deferred) != 0 ? Fate::kDeferred : Fate::kKept;
  }
};

// Returns once a lane's watched rank is decided, or after so many polls. Behind a long chain nearly
// every warp waits, and full updates would take the multiprocessor from the one that can go on.
__device__ __forceinline__ void await_any(const DecideJob& job, int watched, int polls) {
  for (; polls > 0; --polls) {
    if (ballot(watched >= 0 && job.fates[watched] != Fate::kOpen) != 0) return;
  }
}

__global__ void __launch_bounds__(kThreads) decide_kernel(const DecideJob job) {
  if (job.earlier && job.earlier->deferred == 0) return;
  __shared__ int block;
  if (threadIdx.x == 0) block = atomicAdd(&job.round->started_blocks, 1);
  __syncthreads();
  const int rank = block * kThreads + threadIdx.x;

  Fate fate = Fate::kDropped;
  if (rank < job.size) fate = job.fates[rank];
  Watch watch;
  if (fate == Fate::kOpen) watch.load(job.lists[rank], rank - lane_index());

  unsigned open = ballot(fate == Fate::kOpen);
  unsigned kept = 0;  // No list holds a box that was kept before this launch.
  unsigned deferred = ballot(fate == Fate::kDeferred);
  constexpr int kMostPolls = 256;
  for (int polls = 0; open != 0; polls = min(2 * polls + 1, kMostPolls)) {
    await_any(job, fate == Fate::kOpen ? watch.latest : -1, polls);
    const bool is_unpublished = fate == Fate::kOpen;
    if (is_unpublished) watch.update(job);
    for (unsigned was_open = 0; open != was_open && open != 0;) {
      was_open = open;
      if (fate == Fate::kOpen) fate = watch.fate(open, kept, deferred);
      open = ballot(fate == Fate::kOpen);
      kept = ballot(fate == Fate::kKept);
      deferred = ballot(fate == Fate::kDeferred);
    }
    if (is_unpublished && fate != Fate::kOpen) job.fates[rank] = fate;
  }
  if (lane_index() == 0 && deferred != 0) atomicAdd(&job.round->deferred, __popc(deferred));
}

cudaError_t decide(const Gpu& gpu, const Pass& pass, const Round* earlier, Round* round) {
  return launch(decide_kernel, gpu, ceil_div(pass.tree.size, kThreads), kThreads, 0,
                DecideJob{pass.lists, pass.tree.size, pass.fates, earlier, round});
}

struct MarkJob {
  Sweep sweep;
  Fate* fates;
};

__global__ void __launch_bounds__(kThreads) mark_kept_kernel(const MarkJob job) {
  if (const int64_t place = thread_in_grid(); place < *job.sweep.kept_counts) {
    job.fates[job.sweep.kept_entries[place]] = Fate::kKept;
  }
}

struct ReportJob {
  const Tally* tally;
  uint64_t* report;
};

__global__ void report_kernel(const ReportJob job) {
  *job.report = Report::of(*job.tally).bits;
}

}  // namespace

cudaError_t decide_listed(const Gpu& gpu, const Pass& pass) {
  return decide(gpu, pass, nullptr, &pass.tally->first);
}

cudaError_t decide_relisted(const Gpu& gpu, const Pass& pass) {
  return decide(gpu, pass, &pass.tally->first, &pass.tally->second);
}

cudaError_t mark_kept(const Gpu& gpu, const Sweep& sweep_of_ranks, Fate* fates) {
  return launch(mark_kept_kernel, gpu, ceil_div(sweep_of_ranks.limit, kThreads), kThreads, 0,
                MarkJob{sweep_of_ranks, fates});
}

cudaError_t post_report(const Gpu& gpu, const Tally* tally, uint64_t* report) {
  return launch(report_kernel, gpu, 1, 1, 0, ReportJob{tally, report});
}

}  // namespace sceneops::nms_ops::cuda
