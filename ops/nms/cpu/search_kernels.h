// Screens one hull against many, sixteen at a time. Compiled once for each vector width.

#pragma once

#include <cstdint>

#include "ops/common/cpu/simd_level.h"
#include "ops/nms/hull.h"

namespace sceneops::nms_ops::cpu {

constexpr int kFanOut = 16;
constexpr int kMaxDepth = 7;  // Enough for kMaxCandidates.

// The members of kFanOut Hulls, side by side.
struct alignas(64) HullPack {
  float x1[kFanOut];
  float y1[kFanOut];
  float x2[kFanOut];
  float y2[kFanOut];
  float quota[kFanOut];
  int32_t label[kFanOut];
  int32_t rank[kFanOut];
};

// The same for Bounds. Those in lane i of pack p cover pack kFanOut * p + i of the level below.
struct alignas(64) BoundsPack {
  float x1[kFanOut];
  float y1[kFanOut];
  float x2[kFanOut];
  float y2[kFanOut];
  float width[kFanOut];
  float height[kFanOut];
  float quota[kFanOut];
  int32_t rank[kFanOut];
  int32_t least_label[kFanOut];
  int32_t greatest_label[kFanOut];
};

// Level 0 is the leaves. With a depth of 0 this is a plain list; otherwise it has one root.
struct TreeView {
  const HullPack* leaves;
  int leaf_count;
  int depth;
  const BoundsPack* levels[kMaxDepth + 1];
  // For each pack, the lanes worth entering; null for all. Not for plain lists.
  const uint16_t* lanes[kMaxDepth + 1];
};

constexpr int kNoPack = -1;

// Buckets, each a chain of packs.
struct GridView {
  const HullPack* packs;
  const int* first_packs;
  const int* next_packs;
  uint32_t stride;
  uint32_t mask;
};

// A rectangle of cells, whose buckets are (first + row * stride + column) & mask.
struct Cells {
  uint32_t first;
  int columns;
  int rows;
};

// Called with the slot of each hull that passes the screen and ranks before the query. Returning
// true ends the search.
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
bool search_for(const TreeView& tree, const Hull& query, Visitor visitor);

template <class Visit>
bool search(const TreeView& tree, const Hull& query, const Visit& visit) {
  static const auto kernel = for_simd_level([](auto level) { return &search_for<level.value>; });
  return kernel(tree, query, Visitor::of(visit));
}

// The same in some cells of a grid, where a hull may be met more than once. Adds the number of
// buckets and packs that it read to `work`.
template <SimdLevel kLevel>
bool search_cells(const GridView& grid, const Cells& cells, const Hull& query, Visitor visitor,
                  int64_t& work);

template <class Visit>
bool search(const GridView& grid, const Cells& cells, const Hull& query, const Visit& visit,
            int64_t& work) {
  static const auto kernel = for_simd_level([](auto level) { return &search_cells<level.value>; });
  return kernel(grid, cells, query, Visitor::of(visit), work);
}

}  // namespace sceneops::nms_ops::cpu
