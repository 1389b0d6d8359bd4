// Builds the BVH: writes the sort keys, copies the sorted boxes into their slots, and fits the
// bounds above them, one launch for each level.

#include "ops/common/cuda/for_each.cuh"
#include "ops/nms/candidates.h"
#include "ops/nms/cuda/bvh.h"
#include "ops/nms/keys.h"

namespace sceneops::nms_ops::cuda {
namespace {

template <class T>
struct MakeScoreKey {
  const T* scores;
  uint64_t* keys;
  int* ids;

  __device__ void operator()(int id) const {
    keys[id] = score_key(scores[id]);
    if (ids) ids[id] = id;
  }
};

template <class Box>
struct MakeSpatialKey {
  int count;
  Candidates<Box> candidates;
  const int* id_of_rank;
  uint64_t* keys;
  int* ranks;

  __device__ void operator()(int rank) const {
    keys[rank] = spatial_key(proxy_at(rank),
                             origin_among(proxy_at(0), proxy_at(count / 2), proxy_at(count - 1)));
    if (ranks) ranks[rank] = rank;
  }

  __device__ Proxy proxy_at(int rank) const {
    return candidates.rule.proxy(candidates.at(0, id_of_rank[rank]), rank);
  }
};

template <class Box>
struct FillSlot {
  Candidates<Box> candidates;
  const int* id_of_rank;
  const int* rank_of_slot;
  Bvh bvh;
  Status* statuses;

  __device__ void operator()(int slot) const {
    const int rank = rank_of_slot[slot];
    const Candidate<Box> candidate = candidates.at(0, id_of_rank[rank]);
    static_cast<Candidate<Box>*>(bvh.candidates)[slot] = candidate;
    bvh.proxies[slot] = candidates.rule.proxy(candidate, rank);
    statuses[slot] = Status::kUndecided;
  }
};

// A whole warp fits one node, with a lane for each child.
struct FitNode {
  Bvh bvh;
  int level;
  const Status* statuses;
  Status status;

  __device__ void operator()(int child) const {
    const Bounds bounds = child_bounds(child);
    const unsigned members = ballot(bounds.min_overlap < kInfinity);
    const Node node{spatial::cuda::warp_union(bounds), members};
    if (lane_index() == 0) nodes(level)[child / kFanOut] = node;
  }

  // Indexing a kernel parameter by a variable would copy all of it to local memory.
  __device__ Node* nodes(int at) const {
    static_assert(kBvhLevels == 4);
    if (at < 2) return at == 0 ? bvh.nodes[0] : bvh.nodes[1];
    return at == 2 ? bvh.nodes[2] : bvh.nodes[3];
  }

  __device__ Bounds child_bounds(int child) const {
    if (level > 0) {
      return child < bvh.nodes_at(level - 1) ? nodes(level - 1)[child].bounds : Bounds::empty();
    }
    if (child >= bvh.size) return Bounds::empty();
    const Proxy proxy = bvh.proxies[child];
    return statuses[proxy.rank] == status ? Bounds::of(proxy) : Bounds::empty();
  }
};

}  // namespace

void make_score_keys(const Gpu& gpu, const NmsParams& params, uint64_t* keys, int* ids) {
  dispatch_float(params.scores.element_bytes, [&]<class T>(T) {
    for_each_item(gpu, params.layout.rows, MakeScoreKey<T>{params.scores.row<T>(0), keys, ids});
  });
}

void make_spatial_keys(const Gpu& gpu, const NmsParams& params, const SortedIds& order,
                       uint64_t* keys, int* ids) {
  with_candidates(params, [&]<class Box>(const Candidates<Box>& candidates) {
    for_each_item(gpu, order.capacity,
                  MakeSpatialKey<Box>{order.capacity, candidates, order.ids, keys, ids});
  });
}

void fill_slots(const Gpu& gpu, const NmsParams& params, const SortedIds& order,
                const int* rank_of_slot, const Bvh& bvh, Status* statuses) {
  with_candidates(params, [&]<class Box>(const Candidates<Box>& candidates) {
    for_each_item(gpu, bvh.size, FillSlot<Box>{candidates, order.ids, rank_of_slot, bvh, statuses});
  });
}

void fit_bounds(const Gpu& gpu, const Bvh& bvh, const Status* statuses, Status status) {
  for (int level = 0; level < kBvhLevels && bvh.has_level(level); ++level) {
    for_each_item(gpu, bvh.nodes_at(level) * kFanOut, FitNode{bvh, level, statuses, status});
  }
}

}  // namespace sceneops::nms_ops::cuda
