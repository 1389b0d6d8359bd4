// The BVHs of a batch of point clouds on the GPU, one for each cloud.

#pragma once

#include "ops/common/cuda/runtime.h"
#include "ops/common/spatial/cuda/bvh.h"
#include "ops/common/spatial/points.h"

namespace sceneops::spatial::cuda {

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

  __device__ __forceinline__ void include(const Aabb& other) {
#pragma unroll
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
};

template <class T>
__device__ __forceinline__ Node<T> empty_node() {
  return {{{INFINITY, INFINITY, INFINITY}, {-INFINITY, -INFINITY, -INFINITY}}, kNoPoint};
}

template <class T>
__device__ __forceinline__ Node<T> node_of(const T (&point)[kBvhDims], int index) {
  Node<T> node = empty_node<T>();
  node.min_index = index;
#pragma unroll
  for (int axis = 0; axis < kBvhDims; ++axis) {
    if (point[axis] == point[axis]) node.box.low[axis] = node.box.high[axis] = point[axis];
  }
  return node;
}

template <class T>
struct PointBvh {
  // With no clouds it takes no memory.
  PointBvh(Workspace& workspace, int clouds, int size) : clouds(clouds), size(size) {
    while (nodes_at(top) > kFanOut) top_offset += nodes_at(top++);
    nodes_per_cloud = top_offset + nodes_at(top);
    leaves = workspace.take<Leaf<T>>(int64_t{clouds} * nodes_at(0));
    nodes = workspace.take<Node<T>>(int64_t{clouds} * nodes_per_cloud);
  }

  // Level 0 has a node for each leaf.
  SCENEOPS_INLINE int nodes_at(int level) const { return nodes_at_level(size, level); }
  SCENEOPS_INLINE int leaf_count() const { return clouds * nodes_at(0); }
  SCENEOPS_INLINE Leaf<T>* leaves_of(int64_t cloud) const { return leaves + cloud * nodes_at(0); }
  // One level after another, from level 0.
  SCENEOPS_INLINE Node<T>* nodes_of(int64_t cloud) const { return nodes + cloud * nodes_per_cloud; }

  int clouds;
  int size;
  int top = 0;
  int top_offset = 0;
  int nodes_per_cloud;
  Leaf<T>* leaves;
  Node<T>* nodes;
};

// The two sides of a search.
struct CloudPairs {
  Clouds queries;
  Clouds targets;
  int batch;
  int64_t dims;  // At most kBvhDims.
};

// How much to build for the queries. Their leaves group them for a traversal, and their nodes serve
// a search in the other direction.
enum class QueryBvh : uint8_t { kNone, kLeaves, kWhole };

template <class T>
struct BvhPair {
  PointBvh<T> queries;
  PointBvh<T> targets;
};

// Builds both sides in one launch. Call it inside with_workspace.
template <class T>
BvhPair<T> build_bvhs(const Gpu& gpu, const CloudPairs& clouds, QueryBvh query_bvh,
                      Workspace& workspace);

}  // namespace sceneops::spatial::cuda
