// A warp's depth-first traversal of one point BVH, nearest child first.

#pragma once

#include "ops/common/spatial/cuda/point_bvh.cuh"

namespace sceneops::spatial::cuda {

// A lower bound on the node's points as neighbours of any point in the box from `low` to `high`.
template <int kNorm, class T>
__device__ __forceinline__ Neighbour<T> lower_bound(const Node<T>& node, const T* low,
                                                    const T* high) {
  T sum = 0;
#pragma unroll
  for (int axis = 0; axis < kBvhDims; ++axis) {
    // fmax drops the NaN that two infinities give.
    sum = add_axis<kNorm>(
        sum, fmax(fmax(node.box.low[axis] - high[axis], low[axis] - node.box.high[axis]), T{0}));
  }
  return {static_cast<Key<T>>(bits_of(sum)), node.min_index};
}

template <class T>
struct Query {
  T point[kBvhDims];

  // This lane's point of the leaf.
  __device__ __forceinline__ static Query in(const Leaf<T>& leaf) {
    const auto& [x, y, z] = leaf.coordinates;
    return {{x[lane_index()], y[lane_index()], z[lane_index()]}};
  }

  __device__ __forceinline__ static Query at(const T* point, int64_t dims) {
    return {{point[0], dims > 1 ? point[1] : 0, dims > 2 ? point[2] : 0}};
  }

  template <int kNorm>
  __device__ __forceinline__ T distance(const Query& other) const {
    T sum = 0;
#pragma unroll
    for (int axis = 0; axis < kBvhDims; ++axis) {
      sum = add_axis<kNorm>(sum, point[axis] - other.point[axis]);
    }
    return sum;
  }

  template <int kNorm>
  __device__ __forceinline__ Neighbour<T> bound(const Node<T>& node) const {
    const bool is_nan = (point[0] != point[0]) | (point[1] != point[1]) | (point[2] != point[2]);
    const Key<T> key = lower_bound<kNorm>(node, point, point).key;
    return {is_nan ? kNanKey<T> : key, node.min_index};
  }
};

// Each lane holds one child of the current node.
template <class T>
struct Child {
  Neighbour<T> bound;
  unsigned priority;  // A distance's high bits, and then the lane. The lowest is visited first.

  static constexpr unsigned kNever = ~0U;

  __device__ __forceinline__ static unsigned priority_at(Key<T> distance) {
    return (static_cast<unsigned>(distance >> (8 * sizeof(T) - 32)) & ~(kWarpSize - 1U)) |
           lane_index();
  }
};

// The children of the nodes on the path from the root, in shared memory.
template <class T>
using Stack = Child<T>[kMaxLevels][kWarpSize];

// Returns whether the traversal was completed. The whole warp calls these of the searcher:
//
//   child_for(node)     this lane's Child
//   cutoff()            the same in all lanes; a child whose bound is not below it is skipped
//   lanes_for(node)     the lanes whose queries still need the node, after a tighter test
//   visit(leaf, lanes)  tests the leaf's points, and returns whether to go on
template <class T, class Searcher>
__device__ __forceinline__ bool traverse(const PointBvh<T>& bvh, int cloud, Stack<T>& stack,
                                         Searcher& searcher) {
  const Leaf<T>* const leaves = bvh.leaves_of(cloud);
  const Node<T>* nodes = bvh.nodes_of(cloud) + bvh.top_offset;
  int level = bvh.top;
  int parent = 0;
  const auto load_children = [&] {
    const int index = parent * kFanOut + lane_index();
    // An unconditional load keeps both halves of the node in flight together.
    const Node<T> node = nodes[min(index, bvh.nodes_at(level) - 1)];
    Child<T> child = searcher.child_for(node);
    if ((index >= bvh.nodes_at(level)) | (node.min_index == kNoPoint))
      child.priority = Child<T>::kNever;
    return child;
  };

  for (Child<T> own = load_children();;) {
    const unsigned priority =
        warp_min(own.bound < searcher.cutoff() ? own.priority : Child<T>::kNever);
    if (priority == Child<T>::kNever) {
      if (level == bvh.top) return true;
      nodes += bvh.nodes_at(level++);
      parent /= kFanOut;
      own = stack[level][lane_index()];
      continue;
    }
    if (own.priority == priority) own.priority = Child<T>::kNever;
    const int index = parent * kFanOut + static_cast<int>(priority % kWarpSize);
    const unsigned lanes = searcher.lanes_for(nodes[index]);
    if (lanes == 0) continue;
    if (level == 0) {
      if (!searcher.visit(leaves[index], lanes)) return false;
      continue;
    }
    stack[level][lane_index()] = own;
    nodes -= bvh.nodes_at(--level);
    parent = index;
    own = load_children();
  }
}

}  // namespace sceneops::spatial::cuda
