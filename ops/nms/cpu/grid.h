// A spatial hash of the kept boxes, which grows one box at a time.
//
// Two boxes that pass the prefilter overlap by more than both their min_overlaps. So they still
// touch after each side of each has moved inwards by min_overlap over that side's length. What
// remains is the box's core, and a box is entered in the cells that its core touches.

#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

#include "ops/nms/cpu/proxy_list.h"

namespace sceneops::nms_ops::cpu {

class Grid {
 public:
  // Starts with the given boxes, which are all active and also set the size of a cell. Up to
  // `capacity` are expected in all. Check is_overgrown() before any search.
  Grid(const ProxyList& proxies, int capacity)
      : x_(axis_for(proxies, &Aabb::x1, &Aabb::x2)),
        y_(axis_for(proxies, &Aabb::y1, &Aabb::y2)),
        // Several cells share a bucket, since a full block is tested as fast as a single box.
        mask_(std::bit_ceil<uint32_t>(min(capacity / kFanOut + 1, 1 << 24)) - 1),
        // The golden ratio spreads the rows of any region evenly over the buckets.
        stride_(static_cast<uint32_t>(0.618034 * mask_) | 1),
        max_blocks_(min(capacity / 3 + 64, 1 << 25)),
        first_blocks_(mask_ + 1, kNoBlock),
        free_slots_(mask_ + 1) {
    proxies_.reserve(2 * int64_t{capacity});
    for (int slot = 0; slot < proxies.size() && !is_overgrown(); ++slot) {
      insert(proxies[slot], cells_of(proxies[slot]));
    }
  }

  Cells cells_of(const Proxy& proxy) const {
    const Aabb core = core_of(proxy);
    const int left = x_.cell(core.x1);
    const int top = y_.cell(core.y1);
    const int columns = x_.cell(core.x2) - left + 1;
    const int rows = y_.cell(core.y2) - top + 1;
    if (int64_t{columns} * rows > mask_) return {0, static_cast<int>(mask_ + 1), 1};
    return {left + top * stride_ + proxy.label, columns, rows};
  }

  void insert(const Proxy& proxy, const Cells& cells) {
    for (int row = 0; row < cells.rows; ++row) {
      for (int column = 0; column < cells.columns; ++column) {
        const uint32_t bucket = bucket_of(cells, row, column);
        if (free_slots_[bucket] % kFanOut == 0) extend(bucket);
        proxies_.set(free_slots_[bucket]++, proxy);
      }
    }
  }

  // The first blocks of the first few cells, which is all that most searches read.
  void prefetch(const Cells& cells) const {
    for (int row = 0; row < min(cells.rows, 2); ++row) {
      for (int column = 0; column < min(cells.columns, 2); ++column) {
        const int block = first_blocks_[bucket_of(cells, row, column)];
        if (block != kNoBlock) proxies_.prefetch(block);
      }
    }
  }

  GridView view() const {
    return {proxies_.view().leaves, first_blocks_.data(), next_blocks_.data(), stride_, mask_};
  }

  int rank_at(int slot) const { return proxies_.rank_at(slot); }

  // Whether so many boxes span many cells that memory would outgrow the input.
  bool is_overgrown() const { return proxies_.block_count() > max_blocks_; }

 private:
  struct Axis {
    float origin;
    float scale;  // Positive and finite.

    // Monotonic in the position, whatever the rounding.
    int cell(float position) const {
      constexpr float kMaxCell = 0x1p28F;
      return static_cast<int>(min(max((position - origin) * scale, -kMaxCell), kMaxCell));
    }
  };

  uint32_t bucket_of(const Cells& cells, int row, int column) const {
    return (cells.first + row * stride_ + column) & mask_;
  }

  static Aabb core_of(const Proxy& proxy) {
    const Aabb& box = proxy.aabb;
    if (!(proxy.min_overlap > 0) || proxy.is_inactive()) return box;
    // The slack covers the rounding of the prefilter and of these margins.
    const float min_overlap = proxy.min_overlap * (1 - 0x1p-10F);
    const float margin_x = min_overlap / (box.y2 - box.y1);
    const float margin_y = min_overlap / (box.x2 - box.x1);
    return {box.x1 + margin_x, box.y1 + margin_y, box.x2 - margin_x, box.y2 - margin_y};
  }

  static Axis axis_for(const ProxyList& proxies, float Aabb::*low, float Aabb::*high) {
    constexpr int kSamples = 32;
    float starts[kSamples];
    float lengths[kSamples];
    for (int i = 0; i < kSamples; ++i) {
      const Aabb core = core_of(proxies[i * proxies.size() / kSamples]);
      starts[i] = core.*low;
      lengths[i] = core.*high - core.*low;
    }
    // Quantiles, unlike means, are not moved by outliers. Most cores should touch one cell or two.
    float* const start = starts + kSamples / 2;
    float* const length = lengths + 3 * kSamples / 4;
    std::nth_element(starts, start, starts + kSamples);
    std::nth_element(lengths, length, lengths + kSamples);
    return {*start, 1 / std::clamp(3 * *length, 0x1p-100F, 0x1p100F)};
  }

  void extend(uint32_t bucket) {
    const int block = proxies_.block_count();
    const int end = free_slots_[bucket];
    (end == 0 ? first_blocks_[bucket] : next_blocks_[end / kFanOut - 1]) = block;
    next_blocks_.push_back(kNoBlock);
    proxies_.add_block();
    free_slots_[bucket] = block * kFanOut;
  }

  Axis x_;
  Axis y_;
  uint32_t mask_;
  uint32_t stride_;
  int max_blocks_;
  ProxyList proxies_;
  std::vector<int> first_blocks_;
  std::vector<int> next_blocks_;
  // Each bucket's next slot. A multiple of kFanOut means that its last block, if any, is full.
  std::vector<int> free_slots_;
};

}  // namespace sceneops::nms_ops::cpu
