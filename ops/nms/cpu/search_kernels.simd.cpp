#include "ops/nms/cpu/search_kernels.h"

#include "ops/common/cpu/simd.h"

namespace sceneops::nms_ops::cpu {
namespace {

using simd::load;
using simd::vmax;
using simd::vmin;
using Floats = simd::Vector<float>;
using Ints = simd::Vector<int32_t>;
constexpr int kLanes = simd::kLanes<float>;

// The query in every lane.
class Screen {
 public:
  SCENEOPS_INLINE explicit Screen(const Hull& query)
      : x1_(query.outline.x1 - Floats{}),
        y1_(query.outline.y1 - Floats{}),
        x2_(query.outline.x2 - Floats{}),
        y2_(query.outline.y2 - Floats{}),
        quota_(query.quota - Floats{}),
        least_rival_quota_(query.least_rival_quota - Floats{}),
        label_(query.label - Ints{}),
        rank_(query.rank - Ints{}) {}

  template <class Pack>
  SCENEOPS_INLINE unsigned passes(const Pack& pack) const {
    unsigned bits = 0;
#pragma GCC unroll 4
    for (int first = 0; first < kFanOut; first += kLanes) bits |= passes(pack, first) << first;
    return bits;
  }

 private:
  SCENEOPS_INLINE unsigned passes(const HullPack& pack, int first) const {
    const Floats width = vmin(x2_, load(pack.x2 + first)) - vmax(x1_, load(pack.x1 + first));
    const Floats height = vmin(y2_, load(pack.y2 + first)) - vmax(y1_, load(pack.y1 + first));
    const Ints is_rival = (load(pack.label + first) == label_) & (load(pack.rank + first) < rank_);
    return exceeds(width, height, load(pack.quota + first), is_rival);
  }

  SCENEOPS_INLINE unsigned passes(const BoundsPack& pack, int first) const {
    const Floats width = vmin(x2_, load(pack.x2 + first)) - vmax(x1_, load(pack.x1 + first));
    const Floats height = vmin(y2_, load(pack.y2 + first)) - vmax(y1_, load(pack.y1 + first));
    const Ints has_rival = (load(pack.least_label + first) <= label_) &
                           (load(pack.greatest_label + first) >= label_) &
                           (load(pack.rank + first) < rank_);
    return exceeds(vmin(width, load(pack.width + first)), vmin(height, load(pack.height + first)),
                   vmax(load(pack.quota + first), least_rival_quota_), has_rival);
  }

  SCENEOPS_INLINE unsigned exceeds(Floats width, Floats height, Floats quota, Ints counts) const {
    const Floats spare = vmax(width, Floats{}) * height - quota_;
    return simd::lanes_where(spare > (counts ? quota : kInfinity - Floats{}));
  }

  Floats x1_;
  Floats y1_;
  Floats x2_;
  Floats y2_;
  Floats quota_;
  Floats least_rival_quota_;
  Ints label_;
  Ints rank_;
};

SCENEOPS_INLINE bool visit_lanes(Visitor visitor, int pack, unsigned lanes) {
  for (; lanes != 0; lanes &= lanes - 1) {
    if (visitor.visit(visitor.context, pack * kFanOut + __builtin_ctz(lanes))) return true;
  }
  return false;
}

SCENEOPS_INLINE unsigned open_lanes(const TreeView& tree, int level, int pack) {
  return tree.lanes[level] ? tree.lanes[level][pack] : ~0U;
}

bool search_list(const TreeView& list, const Hull& query, Visitor visitor) {
  for (int pack = 0; pack < list.leaf_count; ++pack) {
    const Screen screen(query);
    unsigned lanes = screen.passes(list.leaves[pack]);
    // A loop with no call in it keeps the query in registers.
    while (lanes == 0 && ++pack < list.leaf_count) lanes = screen.passes(list.leaves[pack]);
    if (visit_lanes(visitor, pack, lanes)) return true;
  }
  return false;
}

bool search_below(const TreeView& tree, int level, int pack, const Screen& screen,
                  Visitor visitor) {
  unsigned lanes = screen.passes(tree.levels[level][pack]) & open_lanes(tree, level, pack);
  for (; lanes != 0; lanes &= lanes - 1) {
    const int child = pack * kFanOut + __builtin_ctz(lanes);
    const bool is_over =
        level > 1 ? search_below(tree, level - 1, child, screen, visitor)
                  : visit_lanes(visitor, child,
                                screen.passes(tree.leaves[child]) & open_lanes(tree, 0, child));
    if (is_over) return true;
  }
  return false;
}

}  // namespace

template <SimdLevel kLevel>
bool search_for(const TreeView& tree, const Hull& query, Visitor visitor) {
  return tree.depth == 0 ? search_list(tree, query, visitor)
                         : search_below(tree, tree.depth, 0, Screen(query), visitor);
}

template <SimdLevel kLevel>
bool search_cells(const GridView& grid, const Cells& cells, const Hull& query, Visitor visitor,
                  int64_t& work) {
  const Screen screen(query);
  for (int row = 0; row < cells.rows; ++row) {
    for (int column = 0; column < cells.columns; ++column, ++work) {
      int pack = grid.first_packs[(cells.first + row * grid.stride + column) & grid.mask];
      for (; pack != kNoPack; pack = grid.next_packs[pack], ++work) {
        if (visit_lanes(visitor, pack, screen.passes(grid.packs[pack]))) return true;
      }
    }
  }
  return false;
}

template bool search_for<simd::kLevel>(const TreeView&, const Hull&, Visitor);
template bool search_cells<simd::kLevel>(const GridView&, const Cells&, const Hull&, Visitor,
                                         int64_t&);

}  // namespace sceneops::nms_ops::cpu
