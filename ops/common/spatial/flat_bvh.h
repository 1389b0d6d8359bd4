// The BVHs of a batch of point clouds, in one block of memory: the leaves of all clouds, and then
// their nodes. cuda/bvh.h explains the hierarchy.
//
// The GPU searches this form, and a NeighborIndex keeps it on every device. So saved models hold
// it, and it must not change.

#pragma once

#include "ops/common/spatial/cuda/bvh.h"
#include "ops/common/spatial/points.h"

namespace sceneops::spatial::flat {

using cuda::kFanOut;

constexpr int kMaxLevels = 5;  // Enough for 2^30 points, since the top level has up to 32 nodes.

// The last leaf is padded with NaN and kNoPoint.
template <class T>
struct alignas(16) Leaf {
  T coordinates[kBvhDims][kFanOut];
  int indices[kFanOut];
};

// An axis-aligned bounding box.
template <class T>
struct Aabb {
  T low[kBvhDims];
  T high[kBvhDims];

  SCENEOPS_INLINE void include(const Aabb& other) {
    SCENEOPS_UNROLL
    for (int axis = 0; axis < kBvhDims; ++axis) {
      low[axis] = min(low[axis], other.low[axis]);
      high[axis] = max(high[axis], other.high[axis]);
    }
  }
};

template <class T>
struct alignas(16) Node {
  Aabb<T> box;    // It ignores NaN.
  int min_index;  // Prunes ties in distance. kNoPoint if the node is empty.
  int zeros[sizeof(T) == sizeof(float) ? 1 : 3];
};

template <class T>
SCENEOPS_INLINE Node<T> empty_node() {
  return {{{INFINITY, INFINITY, INFINITY}, {-INFINITY, -INFINITY, -INFINITY}}, kNoPoint, {}};
}

template <class T>
SCENEOPS_INLINE Node<T> node_of(const T (&point)[kBvhDims], int index) {
  Node<T> node = empty_node<T>();
  node.min_index = index;
  SCENEOPS_UNROLL
  for (int axis = 0; axis < kBvhDims; ++axis) {
    if (point[axis] == point[axis]) node.box.low[axis] = node.box.high[axis] = point[axis];
  }
  return node;
}

template <class T>
struct PointBvh {
  // Without memory it only gives sizes.
  PointBvh(int clouds, int size, void* memory = nullptr) : clouds(clouds), size(size) {
    while (nodes_at(top) > kFanOut) top_offset += nodes_at(top++);
    nodes_per_cloud = top_offset + nodes_at(top);
    if (memory == nullptr) return;
    leaves = static_cast<Leaf<T>*>(memory);
    nodes = reinterpret_cast<Node<T>*>(leaves + leaf_count());
  }

  int64_t bytes() const {
    return int64_t{leaf_count()} * int64_t{sizeof(Leaf<T>)} +
           int64_t{clouds} * nodes_per_cloud * int64_t{sizeof(Node<T>)};
  }

  // Level 0 has a node for each leaf.
  SCENEOPS_INLINE int nodes_at(int level) const { return cuda::nodes_at_level(size, level); }
  SCENEOPS_INLINE int leaf_count() const { return clouds * nodes_at(0); }
  SCENEOPS_INLINE Leaf<T>* leaves_of(int64_t cloud) const { return leaves + cloud * nodes_at(0); }
  // One level after another, from level 0.
  SCENEOPS_INLINE Node<T>* nodes_of(int64_t cloud) const { return nodes + cloud * nodes_per_cloud; }

  SCENEOPS_INLINE int offset_of(int level) const {
    int offset = 0;
    for (int lower = 0; lower < level; ++lower) offset += nodes_at(lower);
    return offset;
  }

  int clouds;
  int size;
  int top = 0;
  int top_offset = 0;
  int nodes_per_cloud;
  Leaf<T>* leaves = nullptr;
  Node<T>* nodes = nullptr;
};

}  // namespace sceneops::spatial::flat
