// Runs the prefilter for one box against a list, a BVH or a grid of others, a block of sixteen at a
// time. The searches are compiled once for each vector width.

#pragma once

#include <cstdint>

#include "ops/common/cpu/simd_level.h"
#include "ops/common/spatial/cpu/bvh.h"
#include "ops/nms/prefilter.h"

namespace sceneops::nms_ops::cpu {

using spatial::cpu::kFanOut;
using spatial::cpu::kMaxLevels;

// kFanOut proxies as a structure of arrays. It is also the BVH's leaf.
struct alignas(64) ProxyBlock {
  float x1[kFanOut];
  float y1[kFanOut];
  float x2[kFanOut];
  float y2[kFanOut];
  float min_overlap[kFanOut];
  int32_t label[kFanOut];
  int32_t rank[kFanOut];

  SCENEOPS_INLINE Proxy operator[](int i) const {
    return {{x1[i], y1[i], x2[i], y2[i]}, min_overlap[i], label[i], rank[i], -kInfinity};
  }
};

// The Bounds of each child, likewise.
struct alignas(64) Node {
  float x1[kFanOut];
  float y1[kFanOut];
  float x2[kFanOut];
  float y2[kFanOut];
  float width[kFanOut];
  float height[kFanOut];
  float min_overlap[kFanOut];
  int32_t rank[kFanOut];
  int32_t min_label[kFanOut];
  int32_t max_label[kFanOut];

  SCENEOPS_INLINE Bounds operator[](int i) const {
    const Aabb box{x1[i], y1[i], x2[i], y2[i]};
    return {box, width[i], height[i], min_overlap[i], rank[i], min_label[i], max_label[i]};
  }
};

// What a Node lacks to bound each edge from both sides: the innermost edges of each child, and the
// least ratio of min_overlap to the area of a bounding box.
struct alignas(64) InnerNode {
  float x1[kFanOut];
  float y1[kFanOut];
  float x2[kFanOut];
  float y2[kFanOut];
  float min_overlap_per_area[kFanOut];
};

// With no levels, it is a plain list of the leaves.
struct BvhView : spatial::cpu::BvhView<ProxyBlock, Node> {
  // A mask of the slots to search, for each leaf and then for each level's nodes. Null for all.
  const uint16_t* marks[kMaxLevels + 1] = {};
  const InnerNode* inner_nodes[kMaxLevels] = {};  // One beside each node, or null.
};

constexpr int kNoBlock = -1;

// A hash table whose buckets are linked lists of blocks.
struct GridView {
  const ProxyBlock* blocks;
  const int* first_blocks;
  const int* next_blocks;
  uint32_t stride;
  uint32_t mask;
};

// A rectangle of cells, whose buckets are (first + row * stride + column) & mask.
struct Cells {
  uint32_t first;
  int columns;
  int rows;
};

// Called with the slot of each higher-scored box that passes the prefilter. Returning true ends the
// search.
struct Visitor {
  template <class Visit>
  static Visitor of(const Visit& visit) {
    const auto call = [](const void* context, int slot) {
      return (*static_cast<const Visit*>(context))(slot);
    };
    return {call, &visit};
  }

  bool (*visit)(const void* context, int slot);
  const void* context;
};

// Returns whether the visitor ended the search.
template <SimdLevel kLevel>
bool search_bvh(const BvhView& bvh, const Proxy& query, Visitor visitor);

template <class Visit>
bool search(const BvhView& bvh, const Proxy& query, const Visit& visit) {
  static const auto kernel = for_simd_level([](auto level) { return &search_bvh<level.value>; });
  return kernel(bvh, query, Visitor::of(visit));
}

// The same in some cells of a grid, where a box may be found more than once. Adds the number of
// buckets and blocks that it read to `work`.
template <SimdLevel kLevel>
bool search_cells(const GridView& grid, const Cells& cells, const Proxy& query, Visitor visitor,
                  int64_t& work);

template <class Visit>
bool search(const GridView& grid, const Cells& cells, const Proxy& query, const Visit& visit,
            int64_t& work) {
  static const auto kernel = for_simd_level([](auto level) { return &search_cells<level.value>; });
  return kernel(grid, cells, query, Visitor::of(visit), work);
}

}  // namespace sceneops::nms_ops::cpu
