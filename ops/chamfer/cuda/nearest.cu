// The nearest neighbour by pruning. A warp takes a leaf of queries, which lie together and so need
// about the same leaves of targets. Where the curve jumps within a leaf, it takes each part alone.
//
// A few parts need very many leaves, such as one at the centre of a hollow cloud, and a lone warp
// would keep the GPU waiting. So a warp gives up after a budget, and a second kernel gives its
// queries a whole block.

#include "ops/chamfer/cuda/launchers.h"
#include "ops/chamfer/cuda/leaf_searcher.cuh"

namespace sceneops::chamfer_ops::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kResidentBlocks = 7;  // Leaves a thread 72 registers.
constexpr int kHardWarps = 16;

// A lane's query, and the tree that it searches.
struct Task {
  Side side;
  Forest<float> targets;
  int cloud;
  Query<float> query;
  int place;  // In the results, or -1 for a spare lane.

  __device__ __forceinline__ void write(Found found, unsigned lanes) const {
    if (has_bit(lanes, lane_index()) && found.index != kNoPoint) side.write(place, found);
  }

  __device__ __forceinline__ Found read() const {
    if (place < 0) return Found::none();
    return {key_of(static_cast<const float*>(side.distances)[place]),
            static_cast<int>(side.indices[place])};
  }
};

struct Unfinished {
  int task;
  unsigned lanes;
};

struct NearestJob {
  Problem problem;
  Forests<float> forests;
  int tasks;
  int* unfinished_count;
  Unfinished* unfinished;

  __device__ __forceinline__ Task task(int number) const {
    const bool is_forward = number < forests.queries.leaf_count();
    const Side side = is_forward ? problem.queries : problem.targets;
    const Forest<float> own = is_forward ? forests.queries : forests.targets;
    if (!is_forward) number -= forests.queries.leaf_count();
    const int cloud = number / own.nodes_at(0);
    const int index = own.leaves[number].indices[lane_index()];
    return {side, is_forward ? forests.targets : forests.queries, cloud,
            Query<float>::in(own.leaves[number]),
            index == kNoPoint ? -1 : cloud * side.size + index};
  }
};

// The lanes whose query is much further from the one before than is usual in the leaf.
__device__ __forceinline__ unsigned lanes_after_jumps(const Task& task) {
  constexpr float kShareOfAllSteps = 0.18F;
  const Query<float> before = shuffle(task.query, max(lane_index() - 1, 0));
  const float step = task.place < 0 ? 0
                                    : from_bits<float>(distance_bits<1, kTreeDims>(
                                          [&](int axis) { return task.query.point[axis]; },
                                          [&](int axis) { return before.point[axis]; }));
  return ballot(step > kShareOfAllSteps * warp_sum(step));
}

template <int kNorm>
__global__ void __launch_bounds__(kWarps* kWarpSize, kResidentBlocks)
    nearest_kernel(const NearestJob job) {
  __shared__ Stage stages[kWarps];
  __shared__ Trail<float> trails[kWarps];
  const int number = blockIdx.x * kWarps + uniform_warp_index();
  if (number >= job.tasks) return;
  const Task task = job.task(number);
  // The parts share one budget. In a large cloud, other warps keep the GPU busy for longer.
  constexpr int kLeastBudget = 700;
  constexpr int kLeavesPerUnit = 16;
  int budget = max(kLeastBudget, task.targets.nodes_at(0) / kLeavesPerUnit);
  unsigned starts = lanes_after_jumps(task) | 1;
  unsigned unfinished = 0;
  for (unsigned left = ballot(task.place >= 0); left != 0;) {
    const unsigned part = left & kFullMask << take_bit(starts);
    left ^= part;
    LeafSearcher<kNorm> searcher(task.query, part, stages[warp_index()], budget);
    if (!descend(task.targets, task.cloud, trails[warp_index()], searcher)) unfinished |= part;
    task.write(searcher.best(), part);
    budget = searcher.budget();
  }
  if (unfinished != 0 && lane_index() == 0) {
    job.unfinished[atomicAdd(job.unfinished_count, 1)] = {number, unfinished};
  }
}

// Warps take turns along the leaves, starting from the neighbours found so far.
template <int kNorm>
__global__ void __launch_bounds__(kHardWarps* kWarpSize, 2) hard_kernel(const NearestJob job) {
  __shared__ Stage stages[kHardWarps];
  __shared__ Found found[kHardWarps][kWarpSize];
  for (int turn = blockIdx.x; turn < *job.unfinished_count; turn += gridDim.x) {
    const auto [number, lanes] = job.unfinished[turn];
    const Task task = job.task(number);
    LeafSearcher<kNorm> searcher(task.query, lanes, stages[warp_index()], INT_MAX);
    searcher.start_from(task.read());
    const Node<float>* const nodes = task.targets.nodes_of(task.cloud);
    const int leaves = task.targets.nodes_at(0);
    for (int first = uniform_warp_index(); first < leaves; first += kHardWarps * kWarpSize) {
      const int own = first + lane_index() * kHardWarps;
      unsigned near =
          ballot(own < leaves && searcher.bound(Node<float>(nodes[own])) < searcher.reach());
      while (near != 0) {
        const int leaf = first + take_bit(near) * kHardWarps;
        const unsigned takers = searcher.takers(nodes[leaf]);
        if (takers != 0) searcher.scan(task.targets.leaves_of(task.cloud)[leaf], takers);
      }
    }
    found[warp_index()][lane_index()] = searcher.best();
    __syncthreads();
    if (warp_index() == 0) {
      Found best = Found::none();
      for (const auto& row : found) best = min(row[lane_index()], best);
      task.write(best, lanes);
    }
    __syncthreads();
  }
}

}  // namespace

cudaError_t launch_nearest(const Gpu& gpu, const Problem& problem, const Forests<float>& forests,
                           Workspace& memory) {
  const int tasks =
      forests.queries.leaf_count() + (problem.is_mutual() ? forests.targets.leaf_count() : 0);
  const NearestJob job{problem, forests, tasks, memory.take<int>(1),
                       memory.take<Unfinished>(tasks)};
  if (memory.is_sizing()) return cudaSuccess;
  const cudaError_t cleared = cudaMemsetAsync(job.unfinished_count, 0, sizeof(int), gpu.stream);
  if (cleared != cudaSuccess) return cleared;
  const cudaError_t searched = launch(problem.norm == 2 ? nearest_kernel<2> : nearest_kernel<1>,
                                      gpu, ceil_div(tasks, kWarps), kWarps * kWarpSize, 0, job);
  if (searched != cudaSuccess) return searched;
  constexpr int kBlocksPerMultiprocessor = 8;
  return launch(problem.norm == 2 ? hard_kernel<2> : hard_kernel<1>, gpu,
                min(tasks, kBlocksPerMultiprocessor * gpu.multiprocessors), kHardWarps * kWarpSize,
                0, job);
}

}  // namespace sceneops::chamfer_ops::cuda
