// The searcher of spatial/cuda/traverse.cuh for the nearest neighbours of a packet: neighbouring
// queries, one in each lane, that traverse the BVH together.

#pragma once

#include "ops/chamfer/cuda/distance_bits.cuh"
#include "ops/common/spatial/cuda/traverse.cuh"

namespace sceneops::chamfer_ops::cuda {

using namespace spatial::cuda;

using Found = Neighbour<float>;

// What a warp keeps in shared memory.
struct SharedTiles {
  Leaf<float> targets;
  Float4 queries[kWarpSize];
};

// The unit of a budget is the time that it takes to test one query against a leaf.
constexpr int kTestCost = 2;
constexpr int kLoadCost = 2;
constexpr int kWholeLeafCost = 12;  // All queries at once.

// The packet is the queries of `lanes`. If they all coincide, one lane searches for all.
template <int kNorm>
class PacketSearcher {
 public:
  __device__ __forceinline__ PacketSearcher(const Query<float>& query, unsigned lanes,
                                            SharedTiles& tiles, int budget)
      : query_(query), tiles_(tiles), budget_(budget) {
    const bool is_in_packet = has_bit(lanes, lane_index());
    box_ = warp_union((is_in_packet ? node_of(query.point, 0) : empty_node<float>()).box);
    const int middle =
        countr_zero(ballot(is_in_packet && lanes_before(lanes) == __popc(lanes) / 2));
    bool differs = false;
#pragma unroll
    for (int axis = 0; axis < kBvhDims; ++axis) {
      middle_[axis] = shuffle(query.point[axis], middle);
      differs |= query.point[axis] != middle_[axis];
    }
    searching_lane_ = !is_in_packet ? -1 : lane_index();
    if ((ballot(differs) & lanes) == 0) searching_lane_ = middle;
    __syncwarp();
    tiles.queries[lane_index()] = {query.point[0], query.point[1], query.point[2], 0};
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
    // Nothing beats a distance and index of zero, so the other lanes ask for no node.
    best_ = searching_lane_ == lane_index() ? best : Found{0, 0};
    update_cutoff();
  }

  __device__ __forceinline__ Found bound(const Node<float>& node) const {
    return lower_bound<kNorm>(node, box_.low, box_.high);
  }

  __device__ __forceinline__ Child<float> child_for(const Node<float>& node) const {
    return {bound(node), Child<float>::priority_at(lower_bound<kNorm>(node, middle_, middle_).key)};
  }

  __device__ __forceinline__ Found cutoff() const {
    return {cutoff_, kNoPoint};
  }

  __device__ __forceinline__ unsigned lanes_for(const Node<float>& node) {
    budget_ -= kTestCost;
    return ballot(query_.bound<kNorm>(Node<float>(node)) < best_);
  }

  // The budget is tested last, so that each query has a neighbour from which to resume.
  __device__ __forceinline__ bool visit(const Leaf<float>& leaf, unsigned lanes) {
    const int count = __popc(lanes);
    budget_ -= kLoadCost + min(count, kWholeLeafCost);
    if (count < kWholeLeafCost) {
      test_in_turn(leaf, lanes);
    } else {
      test_at_once(leaf);
    }
    update_cutoff();
    return budget_ > 0;
  }

 private:
  // Each lane holds one target, and the warp takes the queries in turn.
  __device__ __forceinline__ void test_in_turn(const Leaf<float>& leaf, unsigned lanes) {
    const unsigned index = leaf.indices[lane_index()];
    const Query<float> target = Query<float>::in(leaf);
    unsigned own_bits = kNoDistance;
    int own_index = kNoPoint;
    do {
      const int lane = take_bit(lanes);
      const Float4 query = tiles_.queries[lane];
      const unsigned distance = distance_bits<kNorm, kBvhDims>(
          [&](int axis) { return query[axis]; }, [&](int axis) { return target.point[axis]; });
      const unsigned min_bits = warp_min(distance);
      const unsigned first = warp_min(distance == min_bits ? index : kNoPoint);
      if (lane == lane_index()) {
        own_bits = min_bits;
        own_index = static_cast<int>(first);
      }
    } while (lanes != 0);
    best_ = min(Found{key_of(from_bits<float>(own_bits)), own_index}, best_);
  }

  // Each lane tests its own query against all the targets, which are staged in shared memory.
  __device__ __forceinline__ void test_at_once(const Leaf<float>& leaf) {
    Leaf<float>& staged = tiles_.targets;
    const auto part = reinterpret_cast<const Vector<unsigned, 4>*>(&leaf)[lane_index()];
    __syncwarp();
    reinterpret_cast<Vector<unsigned, 4>*>(&staged)[lane_index()] = part;
    __syncwarp();

    unsigned distances[kFanOut];
    unsigned min_bits = kNoDistance;
#pragma unroll
    for (int first = 0; first < kFanOut; first += 4) {
      Float4 points[kBvhDims];
#pragma unroll
      for (int axis = 0; axis < kBvhDims; ++axis) {
        points[axis] = load_vector<4>(staged.coordinates[axis] + first);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        distances[first + i] =
            distance_bits<kNorm, kBvhDims>([&](int axis) { return query_.point[axis]; },
                                           [&](int axis) { return points[axis][i]; });
      }
      min_bits = min3(min_bits, distances[first], distances[first + 1]);
      min_bits = min3(min_bits, distances[first + 2], distances[first + 3]);
    }
    Found nearest{key_of(from_bits<float>(min_bits)), kNoPoint};
    const auto min_index = static_cast<int>(warp_min(staged.indices[lane_index()]));
    if (ballot(Found{nearest.key, min_index} < best_) == 0) return;

#pragma unroll
    for (int first = 0; first < kFanOut; first += 4) {
      const auto indices = load_vector<4>(staged.indices + first);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (distances[first + i] == min_bits) nearest.index = min(nearest.index, indices[i]);
      }
    }
    best_ = min(nearest, best_);
  }

  __device__ __forceinline__ void update_cutoff() {
    cutoff_ = static_cast<int>(warp_max(best_.key));
  }

  Query<float> query_;
  SharedTiles& tiles_;
  int budget_;
  Aabb<float> box_;
  float middle_[kBvhDims];
  int searching_lane_;  // The lane that searches for this one's query, or -1.
  Found best_;
  int cutoff_;
};

}  // namespace sceneops::chamfer_ops::cuda
