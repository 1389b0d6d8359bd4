// NMS of a few thousand boxes, without a barrier between blocks.
//
// A block decides one group of 32 ranks, its rows. It meets all better boxes, a rival for each
// thread at a step, and then watches those that suppress a row until their own blocks have decided
// them. Verdicts are passed on as soon as they are known, so a typical input settles in a few trips
// through memory. Blocks take groups in the order in which they start, so what one waits for is
// running.

#include "ops/common/cuda/scan.cuh"
#include "ops/common/cuda/warp.cuh"
#include "ops/nms/cuda/launchers.h"
#include "ops/nms/cuda/screen.cuh"

namespace sceneops::nms_ops::cuda {
namespace {

static_assert(kGroupSize == kWarpSize);
constexpr int kThreads = 1024;
// A thread watches its rivals of so many steps. The next step waits for the oldest to be decided.
constexpr int kWatchedSteps = 2;

template <class Box>
struct RelayJob {
  Rule<Box> rule;
  Lineup lineup;
  int64_t* kept_ids;
  int64_t* kept_count;

  __device__ Candidate<Box> candidate(int rank) const {
    return static_cast<const Candidate<Box>*>(lineup.candidates)[rank];
  }
};

// A bit for each box of a group.
struct Fates {
  unsigned kept = 0;
  unsigned dropped = 0;

  __device__ unsigned open() const { return ~(kept | dropped); }

  __device__ static Fates read(const volatile Verdicts& verdicts) {
    const uint64_t bits = verdicts.bits;
    return {static_cast<unsigned>(bits), static_cast<unsigned>(bits >> 32)};
  }

  __device__ void publish(volatile Verdicts& verdicts) const {
    verdicts.bits = uint64_t{dropped} << 32 | kept;
  }
};

// A block's group, in shared memory. Masks have a bit for each row.
template <class Box>
struct Rows {
  Hull hulls[kGroupSize];
  Candidate<Box> candidates[kGroupSize];
  unsigned peers[kGroupSize];  // The rows that would suppress each.
  unsigned dropped;
  unsigned waiting;  // For a rival in another group.
  unsigned open;
  int group;
};

// What a thread knows of its rivals.
struct Watch {
  int rival = static_cast<int>(threadIdx.x) - kThreads;  // That of the latest step.
  unsigned suspects = 0;                                 // Rows that await their exact test.
  unsigned victims[kWatchedSteps] = {};                  // Rows that it suppresses, if it is kept.

  __device__ int first_rival() const { return rival - static_cast<int>(threadIdx.x); }

  __device__ void step() {
#pragma unroll
    for (int age = kWatchedSteps - 1; age > 0; --age) victims[age] = victims[age - 1];
    victims[0] = 0;
    rival += kThreads;
  }
};

struct Prefix {
  int before;
  int total;
};

// Of the block's counts. A barrier must come between two calls.
__device__ Prefix prefix_sum(unsigned count) {
  __shared__ unsigned totals[kThreads / kWarpSize];
  const unsigned through = warp_inclusive_sum(count);
  if (lane_index() == kWarpSize - 1) totals[warp_index()] = through;
  __syncthreads();
  const unsigned total = lane_index() < kThreads / kWarpSize ? totals[lane_index()] : 0;
  const unsigned earlier_warps = warp_sum(lane_index() < warp_index() ? total : 0);
  return {static_cast<int>(earlier_warps + through - count), static_cast<int>(warp_sum(total))};
}

template <class Box>
__device__ void take_group(const RelayJob<Box>& job, Rows<Box>& rows) {
  if (warp_index() == 0) {
    const int row = lane_index();
    const int group = shuffle(row == 0 ? atomicAdd(job.lineup.started_blocks, 1) : 0, 0);
    const int rank = min(group * kGroupSize + row, job.lineup.size - 1);
    rows.hulls[row] = job.lineup.hulls[rank];
    rows.candidates[row] = job.candidate(rank);
    rows.peers[row] = 0;
    const unsigned existing = ballot(group * kGroupSize + row == rank);
    if (row == 0) {
      rows.dropped = ~existing;
      rows.waiting = 0;
      rows.open = existing;
      rows.group = group;
    }
  }
  __syncthreads();
}

// The open rows that the rival may suppress.
template <class Box>
__device__ unsigned screen(const RelayJob<Box>& job, const Rows<Box>& rows, int rival) {
  const int group = rival / kGroupSize;
  if (group > rows.group || rival >= job.lineup.size) return 0;
  const Hull hull = job.lineup.hulls[rival];
  if (has_bit(Fates::read(job.lineup.verdicts[group]).dropped, lane_index())) return 0;

  unsigned suspects = 0;
  if (__popc(rows.open) > kGroupSize / 2) {
#pragma unroll
    for (int row = 0; row < kGroupSize; ++row) {
      if (may_clash(rows.hulls[row], hull)) suspects |= 1U << row;
    }
  } else {
    for (unsigned open = rows.open; open != 0;) {
      const int row = take_bit(open);
      if (may_clash(rows.hulls[row], hull)) suspects |= 1U << row;
    }
  }
  return suspects & rows.open & (group == rows.group ? ~1U << lane_index() : kFullMask);
}

// Deals out suspects, one for each thread, for their exact test, and returns whether more are left.
// The best rivals go first, since in a crowd they make the other tests needless.
template <class Box>
__device__ bool test_suspects(const RelayJob<Box>& job, Rows<Box>& rows, Watch& watch) {
  __shared__ int pairs[kThreads];
  __shared__ unsigned victims[kThreads];
  const Prefix prefix = prefix_sum(__popc(watch.suspects));
  if (prefix.total == 0) return false;
  for (int place = prefix.before; watch.suspects != 0 && place < kThreads; ++place) {
    pairs[place] = static_cast<int>(threadIdx.x) * kGroupSize + take_bit(watch.suspects);
  }
  victims[threadIdx.x] = 0;
  __syncthreads();

  if (static_cast<int>(threadIdx.x) < prefix.total) {
    const int owner = pairs[threadIdx.x] / kGroupSize;
    const int row = pairs[threadIdx.x] % kGroupSize;
    const int rival = watch.first_rival() + owner;
    const Candidate<Box> worse = rows.candidates[row];
    if (job.rule.suppresses(job.candidate(rival), worse)) {
      if (rival / kGroupSize == rows.group) {
        atomicOr(rows.peers + row, 1U << rival % kGroupSize);
      } else {
        atomicOr(victims + owner, 1U << row);
      }
    }
  }
  __syncthreads();
  watch.victims[0] |= victims[threadIdx.x];
  return prefix.total > kThreads;
}

// Looks up the watched rivals, and forgets those that are decided.
template <class Box>
__device__ void follow_rivals(const RelayJob<Box>& job, Rows<Box>& rows, Watch& watch) {
  watch.suspects &= rows.open;
  Fates fates[kWatchedSteps];
#pragma unroll
  for (int age = 0; age < kWatchedSteps; ++age) {
    watch.victims[age] &= rows.open;
    if (watch.victims[age] != 0 || (age == 0 && watch.suspects != 0)) {
      fates[age] = Fates::read(job.lineup.verdicts[(watch.rival - age * kThreads) / kGroupSize]);
    }
  }
  if (has_bit(fates[0].dropped, lane_index())) watch.suspects = 0;
  unsigned dropped = 0;
  unsigned waiting = 0;
#pragma unroll
  for (int age = 0; age < kWatchedSteps; ++age) {
    if (has_bit(fates[age].kept, lane_index())) dropped |= watch.victims[age];
    if (!has_bit(fates[age].open(), lane_index())) watch.victims[age] = 0;
    waiting |= watch.victims[age];
  }
  if (dropped != 0) atomicOr(&rows.dropped, dropped);
  if (waiting != 0) atomicOr(&rows.waiting, waiting);
}

// By one warp, a lane for each row. None can be kept before it has met all its rivals.
template <class Box>
__device__ void settle_rows(const RelayJob<Box>& job, Rows<Box>& rows, bool has_met_all) {
  const int row = lane_index();
  const unsigned peers = rows.peers[row];
  const bool is_free = has_met_all && !has_bit(rows.waiting, row);
  Fates fates{0, rows.dropped};
  for (unsigned before = ~fates.dropped; before != fates.dropped;) {
    before = fates.dropped;
    fates.kept = ballot(is_free && (peers & ~fates.dropped) == 0) & ~fates.dropped;
    fates.dropped |= ballot((peers & fates.kept) != 0);
  }
  __syncwarp();
  if (row != 0) return;
  if (fates.open() != rows.open) fates.publish(job.lineup.verdicts[rows.group]);
  rows.dropped = fates.dropped;
  rows.waiting = 0;
  rows.open = fates.open();
}

// Waits for every group, and lists the kept boxes.
template <class Box>
__device__ void write_result(const RelayJob<Box>& job) {
  __shared__ uint2 kept_and_place[kThreads];
  const int groups = job.lineup.groups();
  int count = 0;
  for (int first = 0; first < groups; first += kThreads) {
    Fates fates;
    if (const int group = first + threadIdx.x; group < groups) {
      while (fates.open() != 0) fates = Fates::read(job.lineup.verdicts[group]);
    }
    const Prefix prefix = prefix_sum(__popc(fates.kept));
    kept_and_place[threadIdx.x] = make_uint2(fates.kept, count + prefix.before);
    count += prefix.total;
    if (threadIdx.x == 0 && first + kThreads >= groups) *job.kept_count = count;
    __syncthreads();

    const int end = min(job.lineup.size, (first + kThreads) * kGroupSize);
#pragma unroll 4
    for (int rank = first * kGroupSize + threadIdx.x; rank < end; rank += kThreads) {
      const int id = __ldg(job.lineup.ids + rank);
      const auto [kept, place] = kept_and_place[rank / kGroupSize - first];
      if (has_bit(kept, lane_index())) job.kept_ids[place + lanes_before(kept)] = id;
    }
  }
}

template <class Box>
__global__ void __launch_bounds__(kThreads, 1) relay_kernel(const RelayJob<Box> job) {
  __shared__ Rows<Box> rows;
  take_group(job, rows);

  Watch watch;
  bool has_rivals = true;
  bool has_suspects = false;
  bool has_room = true;
  while (rows.open != 0) {
    if (has_rivals && !has_suspects && has_room) {
      watch.step();
      watch.suspects = screen(job, rows, watch.rival);
      has_rivals = watch.first_rival() + kThreads <= rows.group * kGroupSize;
      has_suspects = true;
    }
    if (has_suspects) has_suspects = test_suspects(job, rows, watch);
    follow_rivals(job, rows, watch);
    has_room = __syncthreads_and(watch.victims[kWatchedSteps - 1] == 0) != 0;
    if (warp_index() == 0) settle_rows(job, rows, !has_rivals && !has_suspects);
    __syncthreads();
  }
  if (rows.group == job.lineup.groups() - 1) write_result(job);
}

}  // namespace

cudaError_t launch_relay(const Gpu& gpu, const Problem& problem, const Lineup& lineup,
                         int64_t* kept_ids, int64_t* kept_count) {
  return with_candidates(problem, [&]<class Box>(const Candidates<Box>& candidates) {
    return launch(relay_kernel<Box>, gpu, lineup.groups(), kThreads, 0,
                  RelayJob<Box>{candidates.rule, lineup, kept_ids, kept_count});
  });
}

}  // namespace sceneops::nms_ops::cuda
