#include "ops/nms/cpu/tree.h"

#include "ops/common/cpu/parallel.h"

namespace sceneops::nms_ops::cpu {
namespace {

// The bounds of each pack of `count` items, followed by empty ones up to a whole pack.
template <class BoundsOfItem>
std::vector<Bounds> bounds_of_packs(int count, const BoundsOfItem& bounds_of_item) {
  std::vector<Bounds> bounds(round_up(count, kFanOut), Bounds::empty());
  parallel_ranges(count, 16 * kFanOut, [&](int64_t begin, int64_t end) {
    for (int pack = static_cast<int>(begin); pack < end; ++pack) {
      for (int lane = 0; lane < kFanOut; ++lane) {
        bounds[pack].include(bounds_of_item(pack * kFanOut + lane));
      }
    }
  });
  return bounds;
}

std::vector<BoundsPack> in_packs(const std::vector<Bounds>& items) {
  std::vector<BoundsPack> packs(items.size() / kFanOut);
  for (size_t index = 0; index < items.size(); ++index) {
    const Bounds& bounds = items[index];
    BoundsPack& pack = packs[index / kFanOut];
    const size_t lane = index % kFanOut;
    pack.x1[lane] = bounds.outline.x1;
    pack.y1[lane] = bounds.outline.y1;
    pack.x2[lane] = bounds.outline.x2;
    pack.y2[lane] = bounds.outline.y2;
    pack.width[lane] = bounds.width;
    pack.height[lane] = bounds.height;
    pack.quota[lane] = bounds.quota;
    pack.rank[lane] = bounds.rank;
    pack.least_label[lane] = bounds.least_label;
    pack.greatest_label[lane] = bounds.greatest_label;
  }
  return packs;
}

}  // namespace

Tree::Tree(const HullList& leaves) : all_(leaves.view()) {
  marks_[0].resize(leaves.pack_count());
  std::vector<Bounds> bounds =
      bounds_of_packs(leaves.pack_count(), [&](int slot) { return Bounds::of(leaves[slot]); });
  while (true) {
    const int level = ++all_.depth;
    levels_[level] = in_packs(bounds);
    all_.levels[level] = levels_[level].data();
    const auto packs = static_cast<int>(levels_[level].size());
    marks_[level].resize(packs);
    if (packs == 1) break;
    bounds = bounds_of_packs(packs, [&](int index) { return bounds[index]; });
  }
  marked_ = all_;
  for (int level = 0; level <= all_.depth; ++level) marked_.lanes[level] = marks_[level].data();
}

void Tree::mark(int slot) {
  for (int level = 0; level <= all_.depth; ++level, slot /= kFanOut) {
    marks_[level][slot / kFanOut] |= 1 << slot % kFanOut;
  }
}

}  // namespace sceneops::nms_ops::cpu
