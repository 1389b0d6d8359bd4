// The pixels that some rois read, in strips of adjacent pixels of one row.

#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

#include "ops/roi_align/cpu/tap_table.h"

namespace sceneops::roi_align_ops {

class Footprint {
 public:
  // Whole vectors of any width, and a cache line of float32.
  static constexpr int kStrip = 16;

  // The columns of the strips that hold these, in a map of that width.
  static Span whole_strips(Span columns, int width) {
    return {columns.begin / kStrip * kStrip, std::min(round_up(columns.end, kStrip), width)};
  }

  template <class T>
  Footprint(const TapTable<T>& table, const RoiGroup& group)
      : top_(group.rows.begin),
        columns_(group.columns),
        words_(ceil_div(columns_.size(), kStrip * kBits)),
        strips_(words_ * group.rows.size()) {
    std::vector<uint64_t> across(words_);
    for (const LiveRoi& roi : group.rois) {
      const RoiTaps<T> taps = table.taps_of(roi);
      std::ranges::fill(across, 0);
      for (int64_t x = taps.column_starts[0]; x < taps.column_starts[taps.pooled_width]; ++x) {
        const unsigned strip = static_cast<unsigned>(taps.taps[x].pixel - columns_.begin) / kStrip;
        across[strip / kBits] |= uint64_t{1} << strip % kBits;
      }
      for (int64_t word = 0; word < words_; ++word) {
        const uint64_t bits = across[word];
        if (bits == 0) continue;
        for (int64_t y = taps.row_starts[0]; y < taps.row_starts[taps.pooled_height]; ++y) {
          strips_[(taps.taps[y].pixel - top_) * words_ + word] |= bits;
        }
      }
    }
  }

  int64_t pixels() const {
    int64_t count = 0;
    for (const uint64_t bits : strips_) count += std::popcount(bits);
    return count * std::min(kStrip, columns_.size());
  }

  // Calls visit(columns) for runs of strips that cover the row's.
  template <class Visit>
  void for_each_run(int row, const Visit& visit) const {
    for (int64_t word = 0; word < words_; ++word) {
      const auto left = static_cast<int>(columns_.begin + word * kBits * kStrip);
      for (uint64_t bits = strips_[(row - top_) * words_ + word]; bits != 0;) {
        const int first = std::countr_zero(bits);
        const int last = first + std::countr_one(bits >> first);
        bits &= bits + (uint64_t{1} << first);
        const int end = std::min(left + last * kStrip, columns_.end);
        // A short strip at the map's edge overlaps the one before, so that vectors serve it too.
        visit(Span{std::max(std::min(left + first * kStrip, end - kStrip), columns_.begin), end});
      }
    }
  }

 private:
  static constexpr int kBits = 64;

  int top_;
  Span columns_;
  int64_t words_;                 // In each row.
  std::vector<uint64_t> strips_;  // A bit for each.
};

}  // namespace sceneops::roi_align_ops
