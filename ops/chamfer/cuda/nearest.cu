// The nearest neighbour by pruning. A warp takes a leaf of queries, which lie together and so need
// about the same leaves of targets.
//
// A few leaves need very many, such as one at the centre of a hollow cloud, and a lone warp would
// keep the GPU waiting. So a warp gives up after a budget, and a second kernel gives each such leaf
// a whole block.

#include "ops/chamfer/cuda/descent.cuh"
#include "ops/chamfer/cuda/launchers.h"
#include "ops/chamfer/cuda/least.cuh"

namespace sceneops::chamfer_ops::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kHardWarps = 16;

using Found = Neighbour<float>;

// The queries of one leaf, and the tree that they search.
struct Task {
  Side side;
  Forest<float> own;
  Forest<float> other;
  int cloud;
  int leaf;
};

struct NearestJob {
  Problem problem;
  Forests<float> forests;
  int tasks;
  int* hard_count;
  int* hard_tasks;

  __device__ __forceinline__ Task task(int number) const {
    const bool is_forward = number < forests.queries.leaf_count();
    const Forest<float> own = is_forward ? forests.queries : forests.targets;
    if (!is_forward) number -= forests.queries.leaf_count();
    return {is_forward ? problem.queries : problem.targets, own,
            is_forward ? forests.targets : forests.queries, number / own.nodes_at(0),
            number % own.nodes_at(0)};
  }
};

// A lane is one query.
template <int kNorm>
class LeafSearcher {
 public:
  __device__ __forceinline__ LeafSearcher(const Task& task, Leaf<float>& staged, int budget)
      : box_(task.own.nodes_of(task.cloud)[task.leaf]), staged_(staged), budget_(budget) {
    const Leaf<float>& leaf = task.own.leaves_of(task.cloud)[task.leaf];
    const int index = leaf.indices[lane_index()];
    place_ = index == kNoPoint ? -1 : task.cloud * task.side.size + index;
    const int middle = __popc(ballot(place_ >= 0)) / 2;
    bool differs = false;
#pragma unroll
    for (int axis = 0; axis < kTreeDims; ++axis) {
      query_.point[axis] = leaf.coordinates[axis][lane_index()];
      middle_[axis] = from_lane(query_.point[axis], middle);
      differs |= query_.point[axis] != middle_[axis];
    }
    is_one_point_ = ballot(place_ >= 0 && differs) == 0;
    start_from(Found::none());
  }

  __device__ __forceinline__ bool has_queries() const {
    return box_.least_index != kNoPoint;
  }
  __device__ __forceinline__ Found best() const {
    return best_;
  }

  __device__ __forceinline__ void start_from(Found best) {
    // A spare lane then wants nothing.
    best_ = place_ >= 0 ? best : Found{0, 0};
    update_reach();
  }

  __device__ __forceinline__ void resume(const Side& side) {
    if (place_ >= 0) {
      best_ = {key_of(static_cast<const float*>(side.distances)[place_]),
               static_cast<int>(side.indices[place_])};
    }
    update_reach();
  }

  __device__ __forceinline__ void write(const Side& side) const {
    if (place_ >= 0 && best_.index != kNoPoint) side.write(place_, best_);
  }

  __device__ __forceinline__ Found bound(const Node<float>& node) const {
    return lower_bound<kNorm>(node, box_.low, box_.high);
  }

  __device__ __forceinline__ Child<float> rate(const Node<float>& node) const {
    return {bound(node), Child<float>::turn_at(lower_bound<kNorm>(node, middle_, middle_).key)};
  }

  __device__ __forceinline__ Found reach() const {
    return {reach_, kNoPoint};
  }

  __device__ __forceinline__ bool wants(const Node<float>& node) const {
    return ballot(query_.bound<kNorm>(Node<float>(node)) < best_) != 0;
  }

  __device__ __forceinline__ bool scan(const Leaf<float>& leaf) {
    if (budget_-- == 0) return false;
    is_one_point_ ? scan_for_one(leaf) : scan_for_each(leaf);
    return true;
  }

 private:
  // Where all queries coincide, a lane is a target.
  __device__ __forceinline__ void scan_for_one(const Leaf<float>& leaf) {
    const unsigned index = leaf.indices[lane_index()];
    const unsigned distance = distance_bits<kNorm, kTreeDims>(
        [&](int axis) { return middle_[axis]; },
        [&](int axis) { return leaf.coordinates[axis][lane_index()]; });
    const unsigned least = least_in_warp(distance);
    const auto first = static_cast<int>(least_in_warp(distance == least ? index : kNoPoint));
    best_ = lesser(Found{key_of(from_bits<float>(least)), first}, best_);
    update_reach();
  }

  __device__ __forceinline__ void scan_for_each(const Leaf<float>& leaf) {
    const auto part = reinterpret_cast<const Pack<unsigned, 4>*>(&leaf)[lane_index()];
    __syncwarp();
    reinterpret_cast<Pack<unsigned, 4>*>(&staged_)[lane_index()] = part;
    __syncwarp();

    unsigned distances[kFanOut];
    unsigned least = kNoDistance;
#pragma unroll
    for (int first = 0; first < kFanOut; first += 4) {
      Quad points[kTreeDims];
#pragma unroll
      for (int axis = 0; axis < kTreeDims; ++axis) {
        points[axis] = load_pack<4>(staged_.coordinates[axis] + first);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        distances[first + i] =
            distance_bits<kNorm, kTreeDims>([&](int axis) { return query_.point[axis]; },
                                            [&](int axis) { return points[axis][i]; });
      }
      least = least_of(least, distances[first], distances[first + 1]);
      least = least_of(least, distances[first + 2], distances[first + 3]);
    }
    Found nearest{key_of(from_bits<float>(least)), kNoPoint};
    const auto least_index = static_cast<int>(least_in_warp(staged_.indices[lane_index()]));
    if (ballot(Found{nearest.key, least_index} < best_) == 0) return;

#pragma unroll
    for (int first = 0; first < kFanOut; first += 4) {
      const auto indices = load_pack<4>(staged_.indices + first);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (distances[first + i] == least) nearest.index = lesser(nearest.index, indices[i]);
      }
    }
    best_ = lesser(nearest, best_);
    update_reach();
  }

  __device__ __forceinline__ void update_reach() {
    reach_ = static_cast<int>(~least_in_warp(~static_cast<unsigned>(best_.key)));
  }

  Node<float> box_;
  Leaf<float>& staged_;
  int budget_;
  int place_;
  Query<float> query_;
  float middle_[kTreeDims];
  bool is_one_point_;
  Found best_;
  int reach_;
};

template <int kNorm>
__global__ void __launch_bounds__(kWarps* kWarpSize) nearest_kernel(const NearestJob job) {
  __shared__ Leaf<float> staged[kWarps];
  __shared__ Trail<float> trails[kWarps];
  const int number = blockIdx.x * kWarps + warp_index();
  if (number >= job.tasks) return;
  const Task task = job.task(number);
  // The second kernel tests every leaf's box, which costs as much as scanning this share of them.
  constexpr int kLeastBudget = 32;
  constexpr int kLeavesPerScan = 256;
  LeafSearcher<kNorm> searcher(task, staged[warp_index()],
                               greater(kLeastBudget, task.other.nodes_at(0) / kLeavesPerScan));
  if (!searcher.has_queries()) return;
  const bool is_done = descend(task.other, task.cloud, trails[warp_index()], searcher);
  searcher.write(task.side);
  if (!is_done && lane_index() == 0) job.hard_tasks[atomicAdd(job.hard_count, 1)] = number;
}

// Warps take turns along the leaves, starting from the neighbours found so far.
template <int kNorm>
__global__ void __launch_bounds__(kHardWarps* kWarpSize, 2) hard_kernel(const NearestJob job) {
  __shared__ Leaf<float> staged[kHardWarps];
  __shared__ Found found[kHardWarps][kWarpSize];
  for (int turn = blockIdx.x; turn < *job.hard_count; turn += gridDim.x) {
    const Task task = job.task(job.hard_tasks[turn]);
    LeafSearcher<kNorm> searcher(task, staged[warp_index()], INT_MAX);
    searcher.resume(task.side);
    const Node<float>* const nodes = task.other.nodes_of(task.cloud);
    const int leaves = task.other.nodes_at(0);
    for (int first = warp_index(); first < leaves; first += kHardWarps * kWarpSize) {
      const int own = first + lane_index() * kHardWarps;
      unsigned near =
          ballot(own < leaves && searcher.bound(Node<float>(nodes[own])) < searcher.reach());
      while (near != 0) {
        const int leaf = first + take_bit(near) * kHardWarps;
        if (searcher.wants(nodes[leaf])) searcher.scan(task.other.leaves_of(task.cloud)[leaf]);
      }
    }
    found[warp_index()][lane_index()] = searcher.best();
    __syncthreads();
    if (warp_index() == 0) {
      Found best = Found::none();
      for (const auto& row : found) best = lesser(row[lane_index()], best);
      searcher.start_from(best);
      searcher.write(task.side);
    }
    __syncthreads();
  }
}

}  // namespace

cudaError_t launch_nearest(const Gpu& gpu, const Problem& problem, const Forests<float>& forests,
                           Carver& memory) {
  const int tasks =
      forests.queries.leaf_count() + (problem.is_mutual() ? forests.targets.leaf_count() : 0);
  const NearestJob job{problem, forests, tasks, memory.take<int>(1), memory.take<int>(tasks)};
  if (memory.is_only_counting()) return cudaSuccess;
  const cudaError_t cleared = cudaMemsetAsync(job.hard_count, 0, sizeof(int), gpu.stream);
  if (cleared != cudaSuccess) return cleared;
  const cudaError_t searched = launch(problem.norm == 2 ? nearest_kernel<2> : nearest_kernel<1>,
                                      gpu, ceil_div(tasks, kWarps), kWarps * kWarpSize, 0, job);
  if (searched != cudaSuccess) return searched;
  constexpr int kBlocksPerMultiprocessor = 8;
  return launch(problem.norm == 2 ? hard_kernel<2> : hard_kernel<1>, gpu,
                lesser(tasks, kBlocksPerMultiprocessor * gpu.multiprocessors),
                kHardWarps * kWarpSize, 0, job);
}

}  // namespace sceneops::chamfer_ops::cuda
