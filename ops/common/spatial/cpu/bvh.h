// The CPU's bounding volume hierarchy (BVH), for any kind of leaf and bounds.
//
// The caller sorts its items along a Hilbert curve and cuts them into leaves. A node holds the
// bounds of 16 consecutive leaves or nodes as a structure of arrays, so that SIMD instructions test
// all of them at once. There are no pointers: slot i of node n bounds child 16 n + i.

#pragma once

#include <array>
#include <vector>

#include "ops/common/cpu/parallel.h"

namespace sceneops::spatial::cpu {

constexpr int kFanOut = 16;
constexpr int kMaxLevels = 7;  // Enough for 2^30 items in leaves of 16.

template <class Leaf, class Node>
struct BvhView {
  const Leaf* leaves;
  int leaf_count;
  int levels = 0;
  const Node* nodes[kMaxLevels] = {};  // Level 0 bounds the leaves, and the last is the root alone.
};

template <class Node>
using Levels = std::array<std::vector<Node>, kMaxLevels>;

// Adds the nodes above the leaves, bottom-up, and returns their memory. bound(child, node, slot)
// stores the bounds of a leaf or a node in its parent, in about `cost` operations.
template <class Leaf, class Node, class Bound>
Levels<Node> build_levels(BvhView<Leaf, Node>& bvh, const Node& empty, int cost,
                          const Bound& bound) {
  Levels<Node> levels;
  const auto add_level = [&](const auto* children, int count) {
    std::vector<Node>& nodes = levels[bvh.levels];
    nodes.assign(ceil_div(count, kFanOut), empty);
    parallel_ranges(count, cost, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) bound(children[i], nodes[i / kFanOut], i % kFanOut);
    });
    bvh.nodes[bvh.levels++] = nodes.data();
    return static_cast<int>(nodes.size());
  };
  int count = add_level(bvh.leaves, bvh.leaf_count);
  while (count > 1) count = add_level(bvh.nodes[bvh.levels - 1], count);
  return levels;
}

}  // namespace sceneops::spatial::cpu
