// A BVH over a list of proxies, in which a search can be limited to marked boxes.

#pragma once

#include <cstdint>
#include <type_traits>
#include <vector>

#include "ops/nms/cpu/proxy_list.h"

namespace sceneops::nms_ops::cpu {

class Bvh {
 public:
  // The list must outlive it. It prunes well if consecutive boxes are alike.
  explicit Bvh(const ProxyList& leaves) : all_(leaves.view()) {
    Node empty{};
    for (int slot = 0; slot < kFanOut; ++slot) store(Bounds::empty(), empty, slot);
    levels_ = spatial::cpu::build_levels(
        all_, empty, 16 * kFanOut,
        [](const auto& child, Node& node, int64_t slot) { store(bounds_of(child), node, slot); });
    marked_ = all_;
    for (int level = 0; level <= all_.levels; ++level) {
      marks_[level].resize(level == 0 ? all_.leaf_count : levels_[level - 1].size());
      marked_.marks[level] = marks_[level].data();
    }
  }

  const BvhView& all() const { return all_; }
  const BvhView& marked() const { return marked_; }

  void mark(int slot) {
    for (int level = 0; level <= all_.levels; ++level, slot /= kFanOut) {
      marks_[level][slot / kFanOut] |= 1 << slot % kFanOut;
    }
  }

 private:
  template <class Child>
  static Bounds bounds_of(const Child& child) {
    Bounds bounds = Bounds::empty();
    for (int i = 0; i < kFanOut; ++i) {
      if constexpr (std::is_same_v<Child, Node>) {
        bounds.include(child[i]);
      } else {
        bounds.include(Bounds::of(child[i]));
      }
    }
    return bounds;
  }

  static void store(const Bounds& bounds, Node& node, int64_t slot) {
    node.x1[slot] = bounds.aabb.x1;
    node.y1[slot] = bounds.aabb.y1;
    node.x2[slot] = bounds.aabb.x2;
    node.y2[slot] = bounds.aabb.y2;
    node.width[slot] = bounds.width;
    node.height[slot] = bounds.height;
    node.min_overlap[slot] = bounds.min_overlap;
    node.rank[slot] = bounds.rank;
    node.min_label[slot] = bounds.min_label;
    node.max_label[slot] = bounds.max_label;
  }

  spatial::cpu::Levels<Node> levels_;
  std::vector<uint16_t> marks_[kMaxLevels + 1];
  BvhView all_;
  BvhView marked_;
};

}  // namespace sceneops::nms_ops::cpu
