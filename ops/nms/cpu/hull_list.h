#pragma once

#include <vector>

#include "ops/nms/cpu/search_kernels.h"

namespace sceneops::nms_ops::cpu {

// Hulls in packs, the last one filled up with inert ones.
class HullList {
 public:
  HullList() = default;

  // The caller sets every slot.
  explicit HullList(int size) : packs_(ceil_div(size, kFanOut)), size_(size) {
    if (size > 0) packs_.back() = kInertPack;
  }

  void push_back(const Hull& hull) {
    if (size_ % kFanOut == 0) add_pack();
    set(size_++, hull);
  }

  // Adds inert slots, which size() does not count.
  void add_pack() { packs_.push_back(kInertPack); }

  void reserve(int64_t slots) { packs_.reserve(ceil_div(slots, kFanOut)); }

  void clear() {
    packs_.clear();
    size_ = 0;
  }

  void set(int slot, const Hull& hull) {
    HullPack& pack = packs_[slot / kFanOut];
    const int lane = slot % kFanOut;
    pack.x1[lane] = hull.outline.x1;
    pack.y1[lane] = hull.outline.y1;
    pack.x2[lane] = hull.outline.x2;
    pack.y2[lane] = hull.outline.y2;
    pack.quota[lane] = hull.quota;
    pack.label[lane] = hull.label;
    pack.rank[lane] = hull.rank;
  }

  Hull operator[](int slot) const {
    const HullPack& pack = packs_[slot / kFanOut];
    const int lane = slot % kFanOut;
    const Outline outline{pack.x1[lane], pack.y1[lane], pack.x2[lane], pack.y2[lane]};
    return {outline, pack.quota[lane], pack.label[lane], pack.rank[lane], -kInfinity};
  }

  void prefetch(int pack) const {
    constexpr size_t kLine = alignof(HullPack);
    for (size_t byte = 0; byte < sizeof(HullPack); byte += kLine) {
      __builtin_prefetch(reinterpret_cast<const char*>(&packs_[pack]) + byte);
    }
  }

  int rank_at(int slot) const { return packs_[slot / kFanOut].rank[slot % kFanOut]; }

  int size() const { return size_; }

  int pack_count() const { return static_cast<int>(packs_.size()); }

  TreeView view() const { return {packs_.data(), pack_count(), 0, {}, {}}; }

 private:
  static constexpr HullPack kInertPack = [] {
    HullPack pack{};
    for (int lane = 0; lane < kFanOut; ++lane) {
      pack.quota[lane] = Hull::inert().quota;
      pack.rank[lane] = Hull::inert().rank;
    }
    return pack;
  }();

  std::vector<HullPack> packs_;
  int size_ = 0;
};

}  // namespace sceneops::nms_ops::cpu
