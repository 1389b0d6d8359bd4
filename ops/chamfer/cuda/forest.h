// A tree for each cloud of a batch. A leaf is 32 consecutive points along the curve, and a node
// bounds a leaf or 32 nodes, so that a warp takes in all children at once.

#pragma once

#include "ops/chamfer/curve.h"
#include "ops/chamfer/problem.h"
#include "ops/common/cuda/runtime.h"

namespace sceneops::chamfer_ops::cuda {

constexpr int kFanOut = 32;
constexpr int kFanOutBits = 5;
constexpr int kMaxLevels = 5;

// Spare slots hold NaN and kNoPoint.
template <class T>
struct alignas(16) Leaf {
  T coordinates[kTreeDims][kFanOut];
  int indices[kFanOut];
};

// The box ignores NaN.
template <class T>
struct alignas(16) Node {
  T low[kTreeDims];
  T high[kTreeDims];
  int least_index;  // kNoPoint if it holds none.
};

template <class T>
struct Forest {
  // With no clouds it takes no memory.
  Forest(Workspace& memory, int clouds, int size) : clouds(clouds), size(size) {
    while (nodes_at(top) > kFanOut) top_offset += nodes_at(top++);
    nodes_per_tree = top_offset + nodes_at(top);
    leaves = memory.take<Leaf<T>>(int64_t{clouds} * nodes_at(0));
    nodes = memory.take<Node<T>>(int64_t{clouds} * nodes_per_tree);
  }

  // Level 0 has a node for each leaf.
  SCENEOPS_INLINE int nodes_at(int level) const {
    return ((size - 1) >> kFanOutBits * (level + 1)) + 1;
  }

  SCENEOPS_INLINE int leaf_count() const { return clouds * nodes_at(0); }
  SCENEOPS_INLINE Leaf<T>* leaves_of(int64_t cloud) const { return leaves + cloud * nodes_at(0); }
  // Level after level, from the lowest.
  SCENEOPS_INLINE Node<T>* nodes_of(int64_t cloud) const { return nodes + cloud * nodes_per_tree; }

  int clouds;
  int size;
  int top = 0;
  int top_offset = 0;
  int nodes_per_tree;
  Leaf<T>* leaves;
  Node<T>* nodes;
};

// The queries' forest has no clouds unless the search needs it.
template <class T>
struct Forests {
  Forests(Workspace& memory, const Problem& problem, bool has_query_trees)
      : queries(memory, has_query_trees ? problem.batch : 0, problem.queries.size),
        targets(memory, problem.batch, problem.targets.size) {}

  Forest<T> queries;
  Forest<T> targets;
};

}  // namespace sceneops::chamfer_ops::cuda
