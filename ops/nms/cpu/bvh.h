// A BVH over a list of proxies, in which a search can be limited to marked boxes.

#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "ops/nms/cpu/proxy_list.h"

namespace sceneops::nms_ops::cpu {

class Bvh {
 public:
  // The list must outlive it. It prunes well if consecutive boxes are alike. Inner nodes pay only
  // if the leaves are tight in all four coordinates, and need a threshold of at least 0.
  explicit Bvh(const ProxyList& leaves, bool has_inner_nodes = false) : all_(leaves.view()) {
    Node empty{};
    for (int slot = 0; slot < kFanOut; ++slot) store(Bounds::empty(), empty, slot);
    levels_ = spatial::cpu::build_levels(
        all_, empty, 16 * kFanOut,
        [](const auto& child, Node& node, int64_t slot) { store(bounds_of(child), node, slot); });
    if (has_inner_nodes) add_inner_nodes();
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

  void unmark(int slot) {
    for (int level = 0; level <= all_.levels; ++level, slot /= kFanOut) {
      auto& marks = marks_[level][slot / kFanOut];
      marks &= ~(1 << slot % kFanOut);
      if (marks != 0) return;
    }
  }

 private:
  struct Inner {
    Aabb edges{-kInfinity, -kInfinity, kInfinity, kInfinity};
    float per_area = kInfinity;

    void include(const Inner& other) {
      edges = {max(edges.x1, other.edges.x1), max(edges.y1, other.edges.y1),
               min(edges.x2, other.edges.x2), min(edges.y2, other.edges.y2)};
      per_area = min(per_area, other.per_area);
    }
  };

  static Inner inner_of(const ProxyBlock& block, int i) {
    const Proxy proxy = block[i];
    if (proxy.is_inactive()) return {};
    const Aabb& box = proxy.aabb;
    constexpr float kSlack = 0x1p-16F;  // It covers the rounding here and in the search.
    const float per_area = proxy.min_overlap / ((box.x2 - box.x1) * (box.y2 - box.y1));
    // Where min_overlap has been set to 0, so has the ratio.
    return {box, per_area > 0 ? per_area * (1 - kSlack) : 0};
  }

  static Inner inner_of(const InnerNode& node, int i) {
    return {{node.x1[i], node.y1[i], node.x2[i], node.y2[i]}, node.min_overlap_per_area[i]};
  }

  static void store(const Inner& inner, InnerNode& node, int64_t slot) {
    node.x1[slot] = inner.edges.x1;
    node.y1[slot] = inner.edges.y1;
    node.x2[slot] = inner.edges.x2;
    node.y2[slot] = inner.edges.y2;
    node.min_overlap_per_area[slot] = inner.per_area;
  }

  void add_inner_nodes() {
    InnerNode empty{};
    for (int slot = 0; slot < kFanOut; ++slot) store(Inner{}, empty, slot);
    spatial::cpu::BvhView<ProxyBlock, InnerNode> view{all_.leaves, all_.leaf_count};
    inner_levels_ = spatial::cpu::build_levels(
        view, empty, 16 * kFanOut, [](const auto& child, InnerNode& node, int64_t slot) {
          Inner inner;
          for (int i = 0; i < kFanOut; ++i) inner.include(inner_of(child, i));
          store(inner, node, slot);
        });
    std::ranges::copy(view.nodes, all_.inner_nodes);
  }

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
  spatial::cpu::Levels<InnerNode> inner_levels_;
  std::vector<uint16_t> marks_[kMaxLevels + 1];
  BvhView all_;
  BvhView marked_;
};

}  // namespace sceneops::nms_ops::cpu
