// A hashed grid of hulls, which grows one hull at a time.
//
// Two hulls that pass the screen overlap by more than both quotas. So they still meet once each has
// been shrunk on every side by its quota over that side's length. What is left is the hull's core,
// and a hull belongs to the cells that its core touches.

#pragma once

#include <cstdint>
#include <vector>

#include "ops/nms/cpu/hull_list.h"

namespace sceneops::nms_ops::cpu {

class Grid {
 public:
  // Starts with the hulls of the list, which also give the size of a cell. None of them is inert.
  // Up to `most` hulls are expected in all. Ask is_overgrown() before any search.
  Grid(const HullList& hulls, int most);

  Cells cells_of(const Hull& hull) const {
    const Outline core = core_of(hull);
    const int left = x_.cell(core.x1);
    const int top = y_.cell(core.y1);
    const int columns = x_.cell(core.x2) - left + 1;
    const int rows = y_.cell(core.y2) - top + 1;
    if (int64_t{columns} * rows > mask_) return {0, static_cast<int>(mask_ + 1), 1};
    return {left + top * stride_ + hull.label, columns, rows};
  }

  void insert(const Hull& hull, const Cells& cells) {
    for (int row = 0; row < cells.rows; ++row) {
      for (int column = 0; column < cells.columns; ++column) {
        const uint32_t bucket = bucket_of(cells, row, column);
        if (free_slots_[bucket] % kFanOut == 0) extend(bucket);
        hulls_.set(free_slots_[bucket]++, hull);
      }
    }
  }

  // The first packs of the first few cells, which is all that most searches read.
  void prefetch(const Cells& cells) const {
    for (int row = 0; row < min(cells.rows, 2); ++row) {
      for (int column = 0; column < min(cells.columns, 2); ++column) {
        const int pack = first_packs_[bucket_of(cells, row, column)];
        if (pack != kNoPack) hulls_.prefetch(pack);
      }
    }
  }

  GridView view() const {
    return {hulls_.view().leaves, first_packs_.data(), next_packs_.data(), stride_, mask_};
  }

  int rank_at(int slot) const { return hulls_.rank_at(slot); }

  // Whether too many hulls span many cells, so that memory would outgrow the input.
  bool is_overgrown() const { return hulls_.pack_count() > most_packs_; }

 private:
  struct Axis {
    float origin;
    float scale;  // Positive and finite.

    // Never falls as the position rises, whatever the rounding.
    int cell(float position) const {
      constexpr float kReach = 0x1p28F;
      return static_cast<int>(min(max((position - origin) * scale, -kReach), kReach));
    }
  };

  uint32_t bucket_of(const Cells& cells, int row, int column) const {
    return (cells.first + row * stride_ + column) & mask_;
  }

  static Outline core_of(const Hull& hull) {
    const Outline& box = hull.outline;
    if (!(hull.quota > 0) || hull.is_inert()) return box;
    // The slack covers the rounding of the screen and of these margins.
    const float quota = hull.quota * (1 - 0x1p-10F);
    const float margin_x = quota / (box.y2 - box.y1);
    const float margin_y = quota / (box.x2 - box.x1);
    return {box.x1 + margin_x, box.y1 + margin_y, box.x2 - margin_x, box.y2 - margin_y};
  }

  static Axis axis_for(const HullList& hulls, float Outline::*low, float Outline::*high);
  void extend(uint32_t bucket);

  Axis x_;
  Axis y_;
  uint32_t mask_;
  uint32_t stride_;
  int most_packs_;
  HullList hulls_;
  std::vector<int> first_packs_;
  std::vector<int> next_packs_;
  // For each bucket. A multiple of kFanOut says that its last pack, if any, is full.
  std::vector<int> free_slots_;
};

}  // namespace sceneops::nms_ops::cpu
