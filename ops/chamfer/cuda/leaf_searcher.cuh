// A warp's search for the nearest neighbours of one leaf's queries, one in each lane.

#pragma once

#include "ops/chamfer/cuda/bounds.cuh"
#include "ops/chamfer/cuda/descent.cuh"
#include "ops/chamfer/cuda/least.cuh"

namespace sceneops::chamfer_ops::cuda {

using Found = Neighbour<float>;

// What a warp keeps in shared memory.
struct Stage {
  Leaf<float> targets;
  Quad queries[kWarpSize];
};

// The unit of a budget is the time that it takes to try one query against a leaf.
constexpr int kTestCost = 2;
constexpr int kLoadCost = 2;
constexpr int kWholeScanCost = 12;  // All queries at once.

// It serves some of the lanes. Where their queries coincide, one searches for all.
template <int kNorm>
class LeafSearcher {
 public:
  __device__ __forceinline__ LeafSearcher(const Query<float>& query, unsigned lanes, Stage& stage,
                                          int budget)
      : query_(query), stage_(stage), budget_(budget) {
    const bool is_served = has_bit(lanes, lane_index());
    box_ = bounds_of_warp(is_served ? node_of(query.point, 0) : empty_node<float>());
    const int middle = countr_zero(ballot(is_served && lanes_before(lanes) == __popc(lanes) / 2));
    bool differs = false;
#pragma unroll
    for (int axis = 0; axis < kTreeDims; ++axis) {
      middle_[axis] = shuffle(query.point[axis], middle);
      differs |= query.point[axis] != middle_[axis];
    }
    searching_lane_ = !is_served ? -1 : lane_index();
    if ((ballot(differs) & lanes) == 0) searching_lane_ = middle;
    __syncwarp();
    stage.queries[lane_index()] = {query.point[0], query.point[1], query.point[2], 0};
    __syncwarp();
    start_from(Found::none());
  }

  // The whole warp calls it.
  __device__ __forceinline__ Found best() const {
    return shuffle(best_, searching_lane_);
  }

  __device__ __forceinline__ int budget() const {
    return budget_;
  }

  __device__ __forceinline__ void start_from(Found best) {
    // Nothing comes before zeros, so the other lanes take no node.
    best_ = searching_lane_ == lane_index() ? best : Found{0, 0};
    update_reach();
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

  __device__ __forceinline__ unsigned takers(const Node<float>& node) {
    budget_ -= kTestCost;
    return ballot(query_.bound<kNorm>(Node<float>(node)) < best_);
  }

  // The budget is tested last, so that each query has a neighbour for a later search to start from.
  __device__ __forceinline__ bool scan(const Leaf<float>& leaf, unsigned takers) {
    const int count = __popc(takers);
    budget_ -= kLoadCost + min(count, kWholeScanCost);
    if (count < kWholeScanCost) {
      scan_in_turns(leaf, takers);
    } else {
      scan_at_once(leaf);
    }
    update_reach();
    return budget_ > 0;
  }

 private:
  // A lane is a target here.
  __device__ __forceinline__ void scan_in_turns(const Leaf<float>& leaf, unsigned takers) {
    const unsigned index = leaf.indices[lane_index()];
    const Query<float> target = Query<float>::in(leaf);
    unsigned own_least = kNoDistance;
    int own_index = kNoPoint;
    do {
      const int lane = take_bit(takers);
      const Quad query = stage_.queries[lane];
      const unsigned distance = distance_bits<kNorm, kTreeDims>(
          [&](int axis) { return query[axis]; }, [&](int axis) { return target.point[axis]; });
      const unsigned least = warp_min(distance);
      const unsigned first = warp_min(distance == least ? index : kNoPoint);
      if (lane == lane_index()) {
        own_least = least;
        own_index = static_cast<int>(first);
      }
    } while (takers != 0);
    best_ = min(Found{key_of(from_bits<float>(own_least)), own_index}, best_);
  }

  __device__ __forceinline__ void scan_at_once(const Leaf<float>& leaf) {
    Leaf<float>& staged = stage_.targets;
    const auto part = reinterpret_cast<const Vector<unsigned, 4>*>(&leaf)[lane_index()];
    __syncwarp();
    reinterpret_cast<Vector<unsigned, 4>*>(&staged)[lane_index()] = part;
    __syncwarp();

    unsigned distances[kFanOut];
    unsigned least = kNoDistance;
#pragma unroll
    for (int first = 0; first < kFanOut; first += 4) {
      Quad points[kTreeDims];
#pragma unroll
      for (int axis = 0; axis < kTreeDims; ++axis) {
        points[axis] = load_vector<4>(staged.coordinates[axis] + first);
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
    const auto least_index = static_cast<int>(warp_min(staged.indices[lane_index()]));
    if (ballot(Found{nearest.key, least_index} < best_) == 0) return;

#pragma unroll
    for (int first = 0; first < kFanOut; first += 4) {
      const auto indices = load_vector<4>(staged.indices + first);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (distances[first + i] == least) nearest.index = min(nearest.index, indices[i]);
      }
    }
    best_ = min(nearest, best_);
  }

  __device__ __forceinline__ void update_reach() {
    reach_ = static_cast<int>(warp_max(best_.key));
  }

  Query<float> query_;
  Stage& stage_;
  int budget_;
  Node<float> box_;
  float middle_[kTreeDims];
  int searching_lane_;  // For this lane's query. That of a lane not served is another, or -1.
  Found best_;
  int reach_;
};

}  // namespace sceneops::chamfer_ops::cuda
