// Builds the BVHs of a batch of point clouds on the GPU.

#pragma once

#include "ops/common/cuda/runtime.h"
#include "ops/common/spatial/flat_bvh.h"

namespace sceneops::spatial::cuda {

using flat::Aabb;
using flat::empty_node;
using flat::kMaxLevels;
using flat::Leaf;
using flat::Node;
using flat::node_of;
using flat::PointBvh;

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

// Builds both sides in one launch. Call it inside with_workspace. The targets' BVH goes into
// `kept`, if that is given.
template <class T>
BvhPair<T> build_bvhs(const Gpu& gpu, const CloudPairs& clouds, QueryBvh query_bvh,
                      Workspace& workspace, void* kept = nullptr);

}  // namespace sceneops::spatial::cuda
