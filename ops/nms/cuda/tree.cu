// Builds the tree: sort keys, the boxes in their slots, and the bounds above them.

#include "ops/common/cuda/warp.cuh"
#include "ops/nms/cuda/launchers.h"
#include "ops/nms/keys.h"

namespace sceneops::nms_ops::cuda {
namespace {

constexpr int kThreads = 256;

template <class Step>
__global__ void __launch_bounds__(kThreads) for_each_kernel(const Step step) {
  if (const int64_t index = thread_in_grid(); index < step.count) step(static_cast<int>(index));
}

template <class Step>
cudaError_t for_each(const Gpu& gpu, const Step& step) {
  return launch(for_each_kernel<Step>, gpu, ceil_div(step.count, kThreads), kThreads, 0, step);
}

template <class T>
struct MakeScoreKey {
  int count;
  const T* scores;
  uint64_t* keys;
  int* ids;

  __device__ void operator()(int id) const {
    keys[id] = score_key(scores[id]);
    if (ids) ids[id] = id;
  }
};

template <class Box>
struct MakePlaceKey {
  int count;
  Candidates<Box> candidates;
  const int* id_of_rank;
  uint64_t* keys;
  int* ranks;

  __device__ void operator()(int rank) const {
    keys[rank] =
        place_key(hull_at(rank), origin_among(hull_at(0), hull_at(count / 2), hull_at(count - 1)));
    if (ranks) ranks[rank] = rank;
  }

  __device__ Hull hull_at(int rank) const {
    return candidates.rule.hull(candidates.at(0, id_of_rank[rank]), rank);
  }
};

template <class Box>
struct FillSlot {
  int count;
  Candidates<Box> candidates;
  const int* id_of_rank;
  const int* rank_of_slot;
  Tree tree;
  Fate* fates;

  __device__ void operator()(int slot) const {
    const int rank = rank_of_slot[slot];
    const Candidate<Box> candidate = candidates.at(0, id_of_rank[rank]);
    static_cast<Candidate<Box>*>(tree.candidates)[slot] = candidate;
    tree.hulls[slot] = candidates.rule.hull(candidate, rank);
    fates[slot] = Fate::kOpen;
  }
};

// Has every lane of a warp, each with one child.
struct BoundChildren {
  int count;
  Tree tree;
  int level;
  const Fate* fates;
  Fate fate;

  __device__ void operator()(int child) const {
    Node node{child_bounds(child), 0};
    node.members = ballot(node.bounds.quota < kInfinity);
#pragma unroll
    for (int step = 1; step < kWarpSize; step *= 2) {
      node.bounds.include(shuffle(node.bounds, lane_index() ^ step));
    }
    if (lane_index() == 0) nodes(level)[child / kFanOut] = node;
  }

  // Indexing an argument by a variable would move all of it to local memory.
  __device__ Node* nodes(int at) const {
    static_assert(kTreeLevels == 4);
    if (at < 2) return at == 0 ? tree.nodes[0] : tree.nodes[1];
    return at == 2 ? tree.nodes[2] : tree.nodes[3];
  }

  __device__ Bounds child_bounds(int child) const {
    if (level > 0) {
      return child < tree.nodes_at(level - 1) ? nodes(level - 1)[child].bounds : Bounds::empty();
    }
    if (child >= tree.size) return Bounds::empty();
    const Hull hull = tree.hulls[child];
    return fates[hull.rank] == fate ? Bounds::of(hull) : Bounds::empty();
  }
};

}  // namespace

cudaError_t make_score_keys(const Gpu& gpu, const Problem& problem, uint64_t* keys, int* ids) {
  return dispatch_float(problem.scores.element_bytes, [&]<class T>(T) {
    return for_each(gpu, MakeScoreKey<T>{problem.layout.rows, problem.scores.as<T>(), keys, ids});
  });
}

cudaError_t make_place_keys(const Gpu& gpu, const Problem& problem, const Order& order,
                            uint64_t* keys, int* ids) {
  return with_candidates(problem, [&]<class Box>(const Candidates<Box>& candidates) {
    return for_each(gpu, MakePlaceKey<Box>{order.capacity, candidates, order.ids, keys, ids});
  });
}

cudaError_t fill_slots(const Gpu& gpu, const Problem& problem, const Order& order,
                       const int* rank_of_slot, const Tree& tree, Fate* fates) {
  return with_candidates(problem, [&]<class Box>(const Candidates<Box>& candidates) {
    return for_each(gpu,
                    FillSlot<Box>{tree.size, candidates, order.ids, rank_of_slot, tree, fates});
  });
}

cudaError_t bound_boxes(const Gpu& gpu, const Tree& tree, const Fate* fates, Fate fate) {
  cudaError_t status = cudaSuccess;
  for (int level = 0; level < kTreeLevels && tree.has_level(level) && status == cudaSuccess;
       ++level) {
    status = for_each(gpu, BoundChildren{tree.nodes_at(level) * kFanOut, tree, level, fates, fate});
  }
  return status;
}

}  // namespace sceneops::nms_ops::cuda
