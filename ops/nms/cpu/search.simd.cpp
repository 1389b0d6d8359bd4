#include "ops/nms/cpu/search.h"

#include "ops/common/cpu/simd.h"

namespace sceneops::nms_ops::cpu {
namespace {

using simd::load;
using simd::vmax;
using simd::vmin;
using Floats = simd::Vector<float>;
using Ints = simd::Vector<int32_t>;
constexpr int kLanes = simd::kLanes<float>;

// The test of prefilter.h, with the query broadcast to every lane.
class Prefilter {
 public:
  SCENEOPS_INLINE explicit Prefilter(const Proxy& query)
      : x1_(query.aabb.x1 - Floats{}),
        y1_(query.aabb.y1 - Floats{}),
        x2_(query.aabb.x2 - Floats{}),
        y2_(query.aabb.y2 - Floats{}),
        min_overlap_(query.min_overlap - Floats{}),
        suppressor_min_overlap_(query.suppressor_min_overlap - Floats{}),
        label_(query.label - Ints{}),
        rank_(query.rank - Ints{}) {}

  template <class Block>
  SCENEOPS_INLINE unsigned passes(const Block& block) const {
    unsigned bits = 0;
#pragma GCC unroll 4
    for (int first = 0; first < kFanOut; first += kLanes) bits |= passes(block, first) << first;
    return bits;
  }

  // Of all boxes whose edges lie within a child's bounds, the one whose edges are nearest to the
  // query's passes most easily. This tests that one.
  SCENEOPS_INLINE unsigned nearest_passes(const Node& outer, const InnerNode& inner) const {
    unsigned bits = 0;
#pragma GCC unroll 4
    for (int i = 0; i < kFanOut; i += kLanes) {
      const Floats x1 = vmin(vmax(x1_, load(outer.x1 + i)), load(inner.x1 + i));
      const Floats y1 = vmin(vmax(y1_, load(outer.y1 + i)), load(inner.y1 + i));
      const Floats x2 = vmax(vmin(x2_, load(outer.x2 + i)), load(inner.x2 + i));
      const Floats y2 = vmax(vmin(y2_, load(outer.y2 + i)), load(inner.y2 + i));
      const Floats min_overlap = (x2 - x1) * (y2 - y1) * load(inner.min_overlap_per_area + i);
      const Floats width = vmin(x2_, x2) - vmax(x1_, x1);
      const Floats height = vmin(y2_, y2) - vmax(y1_, y1);
      // Only a sure failure counts, since an area may overflow.
      bits |= simd::lanes_where(width * height - min_overlap_ < min_overlap) << i;
    }
    return ~bits;
  }

 private:
  SCENEOPS_INLINE unsigned passes(const ProxyBlock& block, int first) const {
    const Floats width = vmin(x2_, load(block.x2 + first)) - vmax(x1_, load(block.x1 + first));
    const Floats height = vmin(y2_, load(block.y2 + first)) - vmax(y1_, load(block.y1 + first));
    const Ints is_eligible =
        (load(block.label + first) == label_) & (load(block.rank + first) < rank_);
    return exceeds(width, height, load(block.min_overlap + first), is_eligible);
  }

  SCENEOPS_INLINE unsigned passes(const Node& block, int first) const {
    const Floats width = vmin(x2_, load(block.x2 + first)) - vmax(x1_, load(block.x1 + first));
    const Floats height = vmin(y2_, load(block.y2 + first)) - vmax(y1_, load(block.y1 + first));
    const Ints has_eligible = (load(block.min_label + first) <= label_) &
                              (load(block.max_label + first) >= label_) &
                              (load(block.rank + first) < rank_);
    return exceeds(vmin(width, load(block.width + first)), vmin(height, load(block.height + first)),
                   vmax(load(block.min_overlap + first), suppressor_min_overlap_), has_eligible);
  }

  SCENEOPS_INLINE unsigned exceeds(Floats width, Floats height, Floats min_overlap,
                                   Ints is_eligible) const {
    const Floats excess = vmax(width, Floats{}) * height - min_overlap_;
    return simd::lanes_where(excess > (is_eligible ? min_overlap : kInfinity - Floats{}));
  }

  Floats x1_;
  Floats y1_;
  Floats x2_;
  Floats y2_;
  Floats min_overlap_;
  Floats suppressor_min_overlap_;
  Ints label_;
  Ints rank_;
};

SCENEOPS_INLINE bool visit_lanes(Visitor visitor, int block, unsigned lanes) {
  for (; lanes != 0; lanes &= lanes - 1) {
    if (visitor.visit(visitor.context, block * kFanOut + __builtin_ctz(lanes))) return true;
  }
  return false;
}

SCENEOPS_INLINE unsigned marked_lanes(const BvhView& bvh, int level, int block) {
  return bvh.marks[level] ? bvh.marks[level][block] : ~0U;
}

bool search_list(const BvhView& list, const Proxy& query, Visitor visitor) {
  for (int block = 0; block < list.leaf_count; ++block) {
    const Prefilter prefilter(query);
    unsigned lanes = prefilter.passes(list.leaves[block]);
    // A loop with no call in it keeps the query in registers.
    while (lanes == 0 && ++block < list.leaf_count) lanes = prefilter.passes(list.leaves[block]);
    if (visit_lanes(visitor, block, lanes)) return true;
  }
  return false;
}

// Here the leaves count as level 0.
bool search_below(const BvhView& bvh, int level, int block, const Prefilter& prefilter,
                  Visitor visitor) {
  unsigned lanes = prefilter.passes(bvh.nodes[level - 1][block]) & marked_lanes(bvh, level, block);
  if (const InnerNode* const inner = bvh.inner_nodes[level - 1]) {
    lanes &= prefilter.nearest_passes(bvh.nodes[level - 1][block], inner[block]);
  }
  for (; lanes != 0; lanes &= lanes - 1) {
    const int child = block * kFanOut + __builtin_ctz(lanes);
    const bool is_over =
        level > 1 ? search_below(bvh, level - 1, child, prefilter, visitor)
                  : visit_lanes(visitor, child,
                                prefilter.passes(bvh.leaves[child]) & marked_lanes(bvh, 0, child));
    if (is_over) return true;
  }
  return false;
}

}  // namespace

template <SimdLevel kLevel>
bool search_bvh(const BvhView& bvh, const Proxy& query, Visitor visitor) {
  return bvh.levels == 0 ? search_list(bvh, query, visitor)
                         : search_below(bvh, bvh.levels, 0, Prefilter(query), visitor);
}

template <SimdLevel kLevel>
bool search_cells(const GridView& grid, const Cells& cells, const Proxy& query, Visitor visitor,
                  int64_t& work) {
  const Prefilter prefilter(query);
  for (int row = 0; row < cells.rows; ++row) {
    for (int column = 0; column < cells.columns; ++column, ++work) {
      int block = grid.first_blocks[(cells.first + row * grid.stride + column) & grid.mask];
      for (; block != kNoBlock; block = grid.next_blocks[block], ++work) {
        if (visit_lanes(visitor, block, prefilter.passes(grid.blocks[block]))) return true;
      }
    }
  }
  return false;
}

template bool search_bvh<simd::kLevel>(const BvhView&, const Proxy&, Visitor);
template bool search_cells<simd::kLevel>(const GridView&, const Cells&, const Proxy&, Visitor,
                                         int64_t&);

}  // namespace sceneops::nms_ops::cpu
