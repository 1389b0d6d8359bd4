// Puts a few thousand boxes in visiting order. A box's rank is the number of better ones, and
// counting them all needs no barrier between blocks, which is what a small sort waits for.

#include "ops/common/cuda/warp.cuh"
#include "ops/nms/cuda/launchers.h"
#include "ops/nms/keys.h"

namespace sceneops::nms_ops::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kBoxes = 16;  // Of a block. Each score that it loads is compared with all of them.

template <class Box, class Score>
struct LineUpJob {
  Candidates<Box> candidates;
  const Score* scores;
  Lineup lineup;
};

// The rank of box `first + threadIdx.x`, in the first kBoxes threads.
template <class Score>
__device__ int rank_among(const Score* scores, int size, int first) {
  using Key = BitsOf<Score>;
  __shared__ unsigned ranks[kBoxes];
  // Keys are raised by one, except those of earlier blocks, which thereby win their ties.
  const Key own = score_key(scores[min(first + lane_index(), size - 1)]) + 1;
  Key keys[kBoxes];
  unsigned earlier_equals = 0;
#pragma unroll
  for (int i = 0; i < kBoxes; ++i) {
    keys[i] = shuffle(own, i);
    earlier_equals += i < lane_index() && keys[i] == own ? 1 : 0;
  }
  if (threadIdx.x < kBoxes) ranks[threadIdx.x] = earlier_equals;

  unsigned better[kBoxes] = {};
#pragma unroll 4
  for (int id = threadIdx.x; id < size; id += kThreads) {
    const Key key = score_key(scores[id]) + (id < first ? 0 : 1);
#pragma unroll
    for (int i = 0; i < kBoxes; ++i) better[i] += key < keys[i] ? 1 : 0;
  }
  unsigned in_warp = 0;
#pragma unroll
  for (int i = 0; i < kBoxes; ++i) {
    const unsigned sum = warp_sum(better[i]);
    if (lane_index() == i) in_warp = sum;
  }
  __syncthreads();
  if (lane_index() < kBoxes) atomicAdd(ranks + lane_index(), in_warp);
  __syncthreads();
  return static_cast<int>(ranks[threadIdx.x % kBoxes]);
}

template <class Box, class Score>
__global__ void __launch_bounds__(kThreads) line_up_kernel(const LineUpJob<Box, Score> job) {
  const Lineup& lineup = job.lineup;
  if (thread_in_grid() < lineup.groups()) lineup.verdicts[thread_in_grid()].bits = 0;
  if (thread_in_grid() == 0) *lineup.started_blocks = 0;

  const int first = blockIdx.x * kBoxes;
  const int id = first + threadIdx.x;
  const bool has_box = threadIdx.x < kBoxes && id < lineup.size;
  Candidate<Box> candidate{};
  if (has_box) candidate = job.candidates.at(0, id);
  const int rank = rank_among(job.scores, lineup.size, first);
  if (!has_box) return;
  lineup.ids[rank] = id;
  lineup.hulls[rank] = job.candidates.rule.hull(candidate, rank);
  static_cast<Candidate<Box>*>(lineup.candidates)[rank] = candidate;
}

}  // namespace

cudaError_t line_up(const Gpu& gpu, const Problem& problem, const Lineup& lineup) {
  return with_candidates(problem, [&]<class Box>(const Candidates<Box>& candidates) {
    return dispatch_float(problem.scores.element_bytes, [&]<class Score>(Score) {
      return launch(line_up_kernel<Box, Score>, gpu, ceil_div(lineup.size, kBoxes), kThreads, 0,
                    LineUpJob<Box, Score>{candidates, problem.scores.as<Score>(), lineup});
    });
  });
}

}  // namespace sceneops::nms_ops::cuda
