// A warp's walk down one tree, nearest child first.

#pragma once

#include "ops/chamfer/cuda/forest.h"
#include "ops/common/cuda/warp.cuh"

namespace sceneops::chamfer_ops::cuda {

// No point of the node comes before this for any point of the box from `low` to `high`.
template <int kNorm, class T>
__device__ __forceinline__ Neighbour<T> lower_bound(const Node<T>& node, const T* low,
                                                    const T* high) {
  T sum = 0;
#pragma unroll
  for (int axis = 0; axis < kTreeDims; ++axis) {
    // fmax drops the NaN that two infinities give.
    sum = add_axis<kNorm>(
        sum, fmax(fmax(node.low[axis] - high[axis], low[axis] - node.high[axis]), T{0}));
  }
  return {static_cast<Key<T>>(bits_of(sum)), node.least_index};
}

template <class T>
struct Query {
  T point[kTreeDims];

  // This lane's.
  __device__ __forceinline__ static Query in(const Leaf<T>& leaf) {
    const auto& [x, y, z] = leaf.coordinates;
    return {{x[lane_index()], y[lane_index()], z[lane_index()]}};
  }

  template <int kNorm>
  __device__ __forceinline__ Neighbour<T> bound(const Node<T>& node) const {
    const bool is_nan = (point[0] != point[0]) | (point[1] != point[1]) | (point[2] != point[2]);
    const Key<T> key = lower_bound<kNorm>(node, point, point).key;
    return {is_nan ? kNanKey<T> : key, node.least_index};
  }
};

// What a lane knows of one child.
template <class T>
struct Child {
  Neighbour<T> bound;
  unsigned turn;  // A coarse distance above the lane's number; lower goes first.

  static constexpr unsigned kNever = ~0U;

  __device__ __forceinline__ static unsigned turn_at(Key<T> distance) {
    return (static_cast<unsigned>(distance >> (8 * sizeof(T) - 32)) & ~(kWarpSize - 1U)) |
           lane_index();
  }
};

template <class T>
using Trail = Child<T>[kMaxLevels][kWarpSize];

// The searcher has:
//   rate(node), the Child for it;
//   reach(), the same in all lanes, before which a child's bound must come;
//   takers(node), the lanes that a closer test leaves; and
//   scan(leaf, takers), which returns whether to go on.
// Returns whether it came to the end.
template <class T, class Searcher>
__device__ __forceinline__ bool descend(const Forest<T>& forest, int cloud, Trail<T>& trail,
                                        Searcher& searcher) {
  const Leaf<T>* const leaves = forest.leaves_of(cloud);
  const Node<T>* nodes = forest.nodes_of(cloud) + forest.top_offset;
  int level = forest.top;
  int parent = 0;
  const auto rate_children = [&] {
    const int index = parent * kFanOut + lane_index();
    // Loading regardless keeps the node's two halves in flight together.
    const Node<T> node = nodes[min(index, forest.nodes_at(level) - 1)];
    Child<T> child = searcher.rate(node);
    if ((index >= forest.nodes_at(level)) | (node.least_index == kNoPoint))
      child.turn = Child<T>::kNever;
    return child;
  };

  for (Child<T> own = rate_children();;) {
    const unsigned turn = warp_min(own.bound < searcher.reach() ? own.turn : Child<T>::kNever);
    if (turn == Child<T>::kNever) {
      if (level == forest.top) return true;
      nodes += forest.nodes_at(level++);
      parent /= kFanOut;
      own = trail[level][lane_index()];
      continue;
    }
    if (own.turn == turn) own.turn = Child<T>::kNever;
    const int index = parent * kFanOut + static_cast<int>(turn % kWarpSize);
    const unsigned takers = searcher.takers(nodes[index]);
    if (takers == 0) continue;
    if (level == 0) {
      if (!searcher.scan(leaves[index], takers)) return false;
      continue;
    }
    trail[level][lane_index()] = own;
    nodes -= forest.nodes_at(--level);
    parent = index;
    own = rate_children();
  }
}

}  // namespace sceneops::chamfer_ops::cuda
