// The all-pairs method, for a few thousand boxes. It takes two launches, and no grid barrier.
//
// rank_kernel sorts the boxes: a box's rank is the number of higher-scored ones, which it counts.
//
// In suppress_kernel a block decides one group of 32 ranks, its rows. At each step, each thread
// tests one higher-scored box against all 32. It then polls the status of any box that would
// suppress a row, until that box's own block has decided it. Statuses are published as soon as they
// are known, so a typical input takes a few round trips through memory. Blocks take their groups in
// the order in which they start, so any block that one waits for is already running.

#include "ops/common/cuda/scan.cuh"
#include "ops/common/cuda/warp.cuh"
#include "ops/nms/candidates.h"
#include "ops/nms/cuda/prefilter.cuh"
#include "ops/nms/cuda/stages.h"
#include "ops/nms/keys.h"

namespace sceneops::nms_ops::cuda {
namespace {

constexpr int kGroupSize = kWarpSize;

// A group's kept boxes in the low half, and its suppressed ones in the high half. Many blocks poll
// these, so each has a cache line of its own.
struct alignas(128) GroupStatus {
  uint64_t bits;
};

// Indexed by rank.
template <class Box>
struct RankedBoxes {
  int size;
  int* ids;
  Proxy* proxies;
  Candidate<Box>* candidates;
  GroupStatus* group_statuses;
  int* started_blocks;

  SCENEOPS_INLINE int groups() const { return ceil_div(size, kGroupSize); }
};

constexpr int kRankThreads = 256;
constexpr int kBoxes = 16;  // A block ranks this many, against each score that it loads.

template <class Box, class Score>
struct RankParams {
  Candidates<Box> candidates;
  const Score* scores;
  RankedBoxes<Box> ranked;
};

// The rank of box `first + threadIdx.x`, in the first kBoxes threads.
template <class Score>
__device__ int rank_among(const Score* scores, int size, int first) {
  using Key = BitsOf<Score>;
  __shared__ unsigned ranks[kBoxes];
  // One is added to all keys but those of earlier blocks' boxes, which thereby win ties.
  const Key own = score_key(scores[min(first + lane_index(), size - 1)]) + 1;
  Key keys[kBoxes];
  unsigned earlier_equals = 0;
#pragma unroll
  for (int i = 0; i < kBoxes; ++i) {
    keys[i] = shuffle(own, i);
    earlier_equals += i < lane_index() && keys[i] == own ? 1 : 0;
  }
  if (threadIdx.x < kBoxes) ranks[threadIdx.x] = earlier_equals;

  unsigned higher[kBoxes] = {};
#pragma unroll 4
  for (int id = threadIdx.x; id < size; id += kRankThreads) {
    const Key key = score_key(scores[id]) + (id < first ? 0 : 1);
#pragma unroll
    for (int i = 0; i < kBoxes; ++i) higher[i] += key < keys[i] ? 1 : 0;
  }
  unsigned in_warp = 0;
#pragma unroll
  for (int i = 0; i < kBoxes; ++i) {
    const unsigned sum = warp_sum(higher[i]);
    if (lane_index() == i) in_warp = sum;
  }
  __syncthreads();
  if (lane_index() < kBoxes) atomicAdd(ranks + lane_index(), in_warp);
  __syncthreads();
  return static_cast<int>(ranks[threadIdx.x % kBoxes]);
}

template <class Box, class Score>
__global__ void __launch_bounds__(kRankThreads) rank_kernel(const RankParams<Box, Score> params) {
  const RankedBoxes<Box>& ranked = params.ranked;
  if (thread_in_grid() < ranked.groups()) ranked.group_statuses[thread_in_grid()].bits = 0;
  if (thread_in_grid() == 0) *ranked.started_blocks = 0;

  const int first = blockIdx.x * kBoxes;
  const int id = first + threadIdx.x;
  const bool has_box = threadIdx.x < kBoxes && id < ranked.size;
  Candidate<Box> candidate{};
  if (has_box) candidate = params.candidates.at(0, id);
  const int rank = rank_among(params.scores, ranked.size, first);
  if (!has_box) return;
  ranked.ids[rank] = id;
  ranked.proxies[rank] = params.candidates.rule.proxy(candidate, rank);
  ranked.candidates[rank] = candidate;
}

template <class Box>
void rank_boxes(const Gpu& gpu, const Candidates<Box>& candidates, const Matrix& scores,
                const RankedBoxes<Box>& ranked) {
  dispatch_float(scores.element_bytes, [&]<class Score>(Score) {
    launch(rank_kernel<Box, Score>, gpu, ceil_div(ranked.size, kBoxes), kRankThreads, 0,
           RankParams<Box, Score>{candidates, scores.row<Score>(0), ranked});
  });
}

constexpr int kThreads = 1024;
// A thread polls its boxes of this many steps. The next step waits until the oldest is decided.
constexpr int kPendingSteps = 2;

// A bit for each box of a group.
struct StatusMasks {
  unsigned kept = 0;
  unsigned suppressed = 0;

  __device__ unsigned undecided() const { return ~(kept | suppressed); }
};

template <class Box>
struct SuppressParams {
  IouRule<Box> rule;
  RankedBoxes<Box> ranked;
  int64_t* kept_ids;
  int64_t* kept_count;  // In pinned memory. It is written once, and can arrive before the ids.

  __device__ Candidate<Box> candidate(int rank) const { return ranked.candidates[rank]; }

  __device__ StatusMasks statuses_of(int group) const {
    const uint64_t bits = static_cast<volatile GroupStatus&>(ranked.group_statuses[group]).bits;
    return {static_cast<unsigned>(bits), static_cast<unsigned>(bits >> 32)};
  }

  __device__ void publish(int group, StatusMasks statuses) const {
    volatile GroupStatus& target = ranked.group_statuses[group];
    target.bits = uint64_t{statuses.suppressed} << 32 | statuses.kept;
  }
};

// A block's group, in shared memory. Masks have a bit for each row.
template <class Box>
struct Rows {
  Proxy proxies[kGroupSize];
  Candidate<Box> candidates[kGroupSize];
  unsigned suppressors[kGroupSize];  // For each row, the rows that suppress it if they are kept.
  unsigned suppressed;
  unsigned waiting;  // The rows that wait for a box of another group.
  unsigned undecided;
  int group;
};

// The higher-scored boxes that a thread has tested in the last steps.
struct Pending {
  int higher = static_cast<int>(threadIdx.x) - kThreads;  // Its rank, for the latest step.
  unsigned untested = 0;  // Rows that passed the prefilter, and await the exact test.
  unsigned suppressible[kPendingSteps] = {};  // Rows that each box suppresses if it is kept.

  __device__ int first_higher() const { return higher - static_cast<int>(threadIdx.x); }

  __device__ void step() {
#pragma unroll
    for (int age = kPendingSteps - 1; age > 0; --age) suppressible[age] = suppressible[age - 1];
    suppressible[0] = 0;
    higher += kThreads;
  }
};

struct Prefix {
  int before;
  int total;
};

// An exclusive scan of the block's counts. A barrier must come between two calls.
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
__device__ void take_group(const SuppressParams<Box>& params, Rows<Box>& rows) {
  if (warp_index() == 0) {
    const int row = lane_index();
    const int group = shuffle(row == 0 ? atomicAdd(params.ranked.started_blocks, 1) : 0, 0);
    const int rank = min(group * kGroupSize + row, params.ranked.size - 1);
    rows.proxies[row] = params.ranked.proxies[rank];
    rows.candidates[row] = params.candidate(rank);
    rows.suppressors[row] = 0;
    const unsigned existing = ballot(group * kGroupSize + row == rank);
    if (row == 0) {
      rows.suppressed = ~existing;
      rows.waiting = 0;
      rows.undecided = existing;
      rows.group = group;
    }
  }
  __syncthreads();
}

// The undecided rows that pass the prefilter against a higher-scored box.
template <class Box>
__device__ unsigned prefilter(const SuppressParams<Box>& params, const Rows<Box>& rows,
                              int higher) {
  const int group = higher / kGroupSize;
  if (group > rows.group || higher >= params.ranked.size) return 0;
  const Proxy proxy = params.ranked.proxies[higher];
  if (has_bit(params.statuses_of(group).suppressed, lane_index())) return 0;

  unsigned untested = 0;
  if (__popc(rows.undecided) > kGroupSize / 2) {
#pragma unroll
    for (int row = 0; row < kGroupSize; ++row) {
      if (passes_prefilter(rows.proxies[row], proxy)) untested |= 1U << row;
    }
  } else {
    for (unsigned undecided = rows.undecided; undecided != 0;) {
      const int row = take_bit(undecided);
      if (passes_prefilter(rows.proxies[row], proxy)) untested |= 1U << row;
    }
  }
  return untested & rows.undecided & (group == rows.group ? ~1U << lane_index() : kFullMask);
}

// Spreads the untested pairs over the block for the exact test, one for each thread, and returns
// whether more are left. The highest scores go first, since in a crowd they make the other tests
// needless.
template <class Box>
__device__ bool test_exactly(const SuppressParams<Box>& params, Rows<Box>& rows, Pending& pending) {
  __shared__ int pairs[kThreads];
  __shared__ unsigned suppressible[kThreads];
  const Prefix prefix = prefix_sum(__popc(pending.untested));
  if (prefix.total == 0) return false;
  for (int position = prefix.before; pending.untested != 0 && position < kThreads; ++position) {
    pairs[position] = static_cast<int>(threadIdx.x) * kGroupSize + take_bit(pending.untested);
  }
  suppressible[threadIdx.x] = 0;
  __syncthreads();

  if (static_cast<int>(threadIdx.x) < prefix.total) {
    const int owner = pairs[threadIdx.x] / kGroupSize;
    const int row = pairs[threadIdx.x] % kGroupSize;
    const int higher = pending.first_higher() + owner;
    const Candidate<Box> lower = rows.candidates[row];
    if (params.rule.suppresses(params.candidate(higher), lower)) {
      if (higher / kGroupSize == rows.group) {
        atomicOr(rows.suppressors + row, 1U << higher % kGroupSize);
      } else {
        atomicOr(suppressible + owner, 1U << row);
      }
    }
  }
  __syncthreads();
  pending.suppressible[0] |= suppressible[threadIdx.x];
  return prefix.total > kThreads;
}

// Reads the statuses of the pending boxes, and forgets those that are decided.
template <class Box>
__device__ void poll_pending(const SuppressParams<Box>& params, Rows<Box>& rows, Pending& pending) {
  pending.untested &= rows.undecided;
  StatusMasks statuses[kPendingSteps];
#pragma unroll
  for (int age = 0; age < kPendingSteps; ++age) {
    pending.suppressible[age] &= rows.undecided;
    if (pending.suppressible[age] != 0 || (age == 0 && pending.untested != 0)) {
      statuses[age] = params.statuses_of((pending.higher - age * kThreads) / kGroupSize);
    }
  }
  if (has_bit(statuses[0].suppressed, lane_index())) pending.untested = 0;
  unsigned suppressed = 0;
  unsigned waiting = 0;
#pragma unroll
  for (int age = 0; age < kPendingSteps; ++age) {
    if (has_bit(statuses[age].kept, lane_index())) suppressed |= pending.suppressible[age];
    if (!has_bit(statuses[age].undecided(), lane_index())) pending.suppressible[age] = 0;
    waiting |= pending.suppressible[age];
  }
  if (suppressed != 0) atomicOr(&rows.suppressed, suppressed);
  if (waiting != 0) atomicOr(&rows.waiting, waiting);
}

// One warp runs it, with a lane for each row. No row can be kept until it has been tested against
// all higher-scored boxes.
template <class Box>
__device__ void decide_rows(const SuppressParams<Box>& params, Rows<Box>& rows,
                            bool has_tested_all) {
  const int row = lane_index();
  const unsigned suppressors = rows.suppressors[row];
  const bool is_free = has_tested_all && !has_bit(rows.waiting, row);
  StatusMasks statuses{0, rows.suppressed};
  for (unsigned before = ~statuses.suppressed; before != statuses.suppressed;) {
    before = statuses.suppressed;
    statuses.kept =
        ballot(is_free && (suppressors & ~statuses.suppressed) == 0) & ~statuses.suppressed;
    statuses.suppressed |= ballot((suppressors & statuses.kept) != 0);
  }
  __syncwarp();
  if (row != 0) return;
  if (statuses.undecided() != rows.undecided) params.publish(rows.group, statuses);
  rows.suppressed = statuses.suppressed;
  rows.waiting = 0;
  rows.undecided = statuses.undecided();
}

// Waits for every group, and lists the kept boxes.
template <class Box>
__device__ void write_result(const SuppressParams<Box>& params) {
  __shared__ uint2 kept_and_position[kThreads];
  const int groups = params.ranked.groups();
  int count = 0;
  for (int first = 0; first < groups; first += kThreads) {
    StatusMasks statuses;
    if (const int group = first + threadIdx.x; group < groups) {
      while (statuses.undecided() != 0) statuses = params.statuses_of(group);
    }
    const Prefix prefix = prefix_sum(__popc(statuses.kept));
    kept_and_position[threadIdx.x] = make_uint2(statuses.kept, count + prefix.before);
    count += prefix.total;
    if (threadIdx.x == 0 && first + kThreads >= groups) *params.kept_count = count;
    __syncthreads();

    const int end = min(params.ranked.size, (first + kThreads) * kGroupSize);
#pragma unroll 4
    for (int rank = first * kGroupSize + threadIdx.x; rank < end; rank += kThreads) {
      const int id = __ldg(params.ranked.ids + rank);
      const auto [kept, position] = kept_and_position[rank / kGroupSize - first];
      if (has_bit(kept, lane_index())) params.kept_ids[position + lanes_before(kept)] = id;
    }
  }
}

template <class Box>
__global__ void __launch_bounds__(kThreads, 1) suppress_kernel(const SuppressParams<Box> params) {
  __shared__ Rows<Box> rows;
  take_group(params, rows);

  Pending pending;
  bool has_higher = true;
  bool has_untested = false;
  bool has_room = true;
  while (rows.undecided != 0) {
    if (has_higher && !has_untested && has_room) {
      pending.step();
      pending.untested = prefilter(params, rows, pending.higher);
      has_higher = pending.first_higher() + kThreads <= rows.group * kGroupSize;
      has_untested = true;
    }
    if (has_untested) has_untested = test_exactly(params, rows, pending);
    poll_pending(params, rows, pending);
    has_room = __syncthreads_and(pending.suppressible[kPendingSteps - 1] == 0) != 0;
    if (warp_index() == 0) decide_rows(params, rows, !has_higher && !has_untested);
    __syncthreads();
  }
  if (rows.group == params.ranked.groups() - 1) write_result(params);
}

}  // namespace

int64_t suppress_all_pairs(const Gpu& gpu, const NmsParams& params, int64_t* kept) {
  constexpr int64_t kUnknown = -1;
  const PinnedBuffer<int64_t> count(gpu, kUnknown);
  const int size = params.layout.rows;
  with_candidates(params, [&]<class Box>(const Candidates<Box>& candidates) {
    with_workspace([&](Workspace& workspace) {
      const RankedBoxes<Box> ranked{size,
                                    workspace.take<int>(size),
                                    workspace.take<Proxy>(size),
                                    workspace.take<Candidate<Box>>(size),
                                    workspace.take<GroupStatus>(ceil_div(size, kGroupSize)),
                                    workspace.take<int>(1)};
      if (workspace.is_sizing()) return;
      rank_boxes(gpu, candidates, params.scores, ranked);
      launch(suppress_kernel<Box>, gpu, ranked.groups(), kThreads, 0,
             SuppressParams<Box>{candidates.rule, ranked, kept, count.on_device()});
    });
  });
  return count.poll();
}

}  // namespace sceneops::nms_ops::cuda
