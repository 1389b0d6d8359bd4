// Decides every open box from its list of suppressors, in one launch however deep they depend on
// each other.
//
// Each thread watches its suppressors' fates until it knows its own. A box waits only for better
// ones, and blocks take ranks in the order in which they start, so what it waits for is running.
// Lanes of one warp tell each other directly: a chain passes through memory once in 32 ranks.

#include "ops/common/cuda/threads.cuh"
#include "ops/nms/cuda/launchers.h"

namespace sceneops::nms_ops::cuda {
namespace {

constexpr int kThreads = 256;

struct DecideJob {
  const Suppressors* lists;
  int size;
  volatile Fate* fates;
  Tally* tally;
};

// What a box knows of its suppressors.
struct Watch {
  unsigned pending = 0;  // Entries of its list that are still open.
  unsigned peers = 0;    // Lanes of its own warp.
  int latest = -1;       // The worst rank among those entries, which is likely to be decided last.
  bool has_kept = false;
  bool has_unknown = false;

  __device__ __forceinline__ void update(const DecideJob& job, const int* ranks, int warp_rank) {
    // The loads of a batch are in flight together.
    constexpr int kBatch = 8;
    latest = -1;
    for (int first = 0; first < kListed && pending >> first != 0; first += kBatch) {
      const unsigned batch = pending >> first;
      int rivals[kBatch];
      Fate fates[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) rivals[i] = has_bit(batch, i) ? ranks[first + i] : INT32_MAX;
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        fates[i] = Fate::kDropped;
        if (rivals[i] < warp_rank) fates[i] = job.fates[rivals[i]];
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (is_inside(rivals[i] - warp_rank, kWarpSize)) peers |= 1U << (rivals[i] - warp_rank);
        if (fates[i] == Fate::kOpen) {
          latest = greater(latest, rivals[i]);
        } else {
          pending &= ~(1U << (first + i));
        }
        has_kept |= fates[i] == Fate::kKept;
        has_unknown |= fates[i] == Fate::kDeferred;
      }
    }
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
  __shared__ int block;
  if (threadIdx.x == 0) block = atomicAdd(&job.tally->started_blocks, 1);
  __syncthreads();
  const int rank = block * kThreads + threadIdx.x;

  Fate fate = Fate::kDropped;
  Watch watch;
  if (rank < job.size && job.fates[rank] == Fate::kOpen) {
    fate = Fate::kOpen;
    const int count = job.lists[rank].count;
    watch.pending = (1U << lesser(count, kListed)) - 1;
    watch.has_unknown = count > kListed;
  }

  unsigned open = ballot(fate == Fate::kOpen);
  unsigned kept = 0;
  unsigned deferred = 0;
  constexpr int kMostPolls = 256;
  for (int polls = 0; open != 0; polls = lesser(2 * polls + 1, kMostPolls)) {
    await_any(job, fate == Fate::kOpen ? watch.latest : -1, polls);
    if (fate == Fate::kOpen) watch.update(job, job.lists[rank].ranks, rank - lane_index());
    for (unsigned was_open = 0; open != was_open && open != 0;) {
      was_open = open;
      if (fate == Fate::kOpen) {
        fate = watch.fate(open, kept, deferred);
        if (fate != Fate::kOpen) job.fates[rank] = fate;
      }
      open = ballot(fate == Fate::kOpen);
      kept = ballot(fate == Fate::kKept);
      deferred = ballot(fate == Fate::kDeferred);
    }
  }
  if (lane_index() == 0 && deferred != 0) atomicAdd(&job.tally->deferred, __popc(deferred));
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

}  // namespace

cudaError_t decide(const Gpu& gpu, const Suppressors* lists, int size, Fate* fates, Tally* tally) {
  return launch(decide_kernel, gpu, ceil_div(size, kThreads), kThreads, 0,
                DecideJob{lists, size, fates, tally});
}

cudaError_t mark_kept(const Gpu& gpu, const Sweep& sweep_of_ranks, Fate* fates) {
  return launch(mark_kept_kernel, gpu, ceil_div(sweep_of_ranks.limit, kThreads), kThreads, 0,
                MarkJob{sweep_of_ranks, fates});
}

}  // namespace sceneops::nms_ops::cuda
