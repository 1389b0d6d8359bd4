// The taps of all rois, found once and shared by every channel.

#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <tuple>
#include <vector>

#include "ops/roi_align/cpu/loops.h"
#include "ops/roi_align/sampling.h"

namespace sceneops::roi_align_ops {

// A roi that reads at least one pixel.
struct LiveRoi {
  int64_t index;
  int64_t image;
  Span rows;
  Span columns;
  int64_t reads;  // Pairs of taps.
};

// Some rois of one image, and the window that holds their pixels.
struct RoiGroup {
  explicit RoiGroup(std::span<const LiveRoi> members)
      : rois(members), image(members[0].image), rows(members[0].rows), columns(members[0].columns) {
    for (const LiveRoi& roi : rois) {
      rows = {std::min(rows.begin, roi.rows.begin), std::max(rows.end, roi.rows.end)};
      columns = {std::min(columns.begin, roi.columns.begin),
                 std::max(columns.end, roi.columns.end)};
      reads += roi.reads;
    }
  }

  int64_t pixels() const { return int64_t{rows.size()} * columns.size(); }

  std::span<const LiveRoi> rois;
  int64_t image;
  Span rows;
  Span columns;
  int64_t reads = 0;
};

template <class T>
class TapTable {
 public:
  TapTable(const Pooling& pooling, const T* rois) : pooling_(pooling) {
    starts_.reserve(pooling.rois * (pooling.pooled_height + pooling.pooled_width) + 1);
    starts_.push_back(0);
    for (int64_t index = 0; index < pooling.rois; ++index) {
      const Roi<T> roi = read_roi(pooling, rois, index);
      const int64_t row_taps = append(roi.rows, pooling.pooled_height, pooling.height);
      const int64_t column_taps = append(roi.columns, pooling.pooled_width, pooling.width);
      if (row_taps == 0 || column_taps == 0) {
        empty_rois_.push_back(index);
      } else {
        live_rois_.push_back(
            {index, roi.image, reach(roi.rows, pooling.pooled_height, pooling.height),
             reach(roi.columns, pooling.pooled_width, pooling.width), row_taps * column_taps});
      }
    }
    // From the top down, so that a roi finds the pixels of the one before still in the cache.
    std::ranges::sort(live_rois_, {}, [](const LiveRoi& roi) {
      return std::tuple(roi.image, roi.rows.begin, roi.index);
    });
  }

  RoiTaps<T> taps_of(const LiveRoi& roi) const {
    const int64_t* starts = &starts_[roi.index * (pooling_.pooled_height + pooling_.pooled_width)];
    return {taps_.data(), starts, starts + pooling_.pooled_height, pooling_.pooled_height,
            pooling_.pooled_width};
  }

  const std::vector<int64_t>& empty_rois() const { return empty_rois_; }

  // One group for each image that has live rois.
  std::vector<RoiGroup> images() const {
    std::vector<RoiGroup> groups;
    for (auto first = live_rois_.begin(); first != live_rois_.end();) {
      const auto last = std::find_if(first, live_rois_.end(),
                                     [&](const LiveRoi& roi) { return roi.image != first->image; });
      groups.emplace_back(std::span(first, last));
      first = last;
    }
    return groups;
  }

 private:
  // Returns the number of taps.
  int64_t append(const Axis<T>& axis, int bins, int size) {
    const int64_t first = starts_.back();
    for (int bin = 0; bin < bins; ++bin) {
      for_each_tap(axis, bin, size, {0, size}, [&](int pixel, T weight) {
        taps_.push_back({pixel, weight});
      });
      starts_.push_back(std::ssize(taps_));
    }
    return starts_.back() - first;
  }

  Pooling pooling_;
  std::vector<Tap<T>> taps_;
  std::vector<int64_t> starts_;
  std::vector<LiveRoi> live_rois_;
  std::vector<int64_t> empty_rois_;
};

}  // namespace sceneops::roi_align_ops
