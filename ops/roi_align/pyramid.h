// Which level of a feature pyramid pools a roi: the arithmetic that CPU and CUDA share.

#pragma once

#include <cstdint>

#include "ops/common/accessor.h"
#include "ops/roi_align/sampling.h"

namespace sceneops::roi_align_ops {

// The levels travel as kernel parameters.
constexpr int kMaxLevels = 8;

struct Level {
  int height;
  int width;
  double spatial_scale;
};

// An image index, then x1, y1, x2, y2.
template <class T>
struct RoiRow {
  T values[kRoiValues];
};

struct Pyramid {
  int level_count = 0;
  // 0 if a roi starts with its image's index. Otherwise it has four values, and each image so many.
  int64_t rois_per_image = 0;
  Level levels[kMaxLevels] = {};
  // A level takes the areas from its own number here up to the next one, which is NaN if there is
  // no limit. The devices' logarithms differ in the last bit, but their comparisons do not.
  double least_areas[kMaxLevels + 1] = {};

  template <class T>
  SCENEOPS_INLINE RoiRow<T> row(const T* rois, int64_t index) const {
    const bool has_image = rois_per_image == 0;
    const T* const box = rois + (has_image ? index * kRoiValues + 1 : index * (kRoiValues - 1));
    const auto image = has_image ? 0 : index / rois_per_image;
    return {has_image ? box[-1] : static_cast<T>(image), box[0], box[1], box[2], box[3]};
  }

  // -1 if the roi has none.
  template <class T>
  SCENEOPS_INLINE int level_of(const RoiRow<T>& roi) const {
    if (level_count == 1) return 0;
    const double area = (roi.values[3] - roi.values[1]) * (roi.values[4] - roi.values[2]);
    int level = -1;
    SCENEOPS_UNROLL
    for (int i = 0; i < kMaxLevels; ++i) level += i < level_count && area >= least_areas[i] ? 1 : 0;
    return area >= least_areas[level_count] ? -1 : level;
  }

  SCENEOPS_INLINE Pooling on_level(Pooling pooling, int level) const {
    pooling.height = levels[level].height;
    pooling.width = levels[level].width;
    pooling.spatial_scale = levels[level].spatial_scale;
    return pooling;
  }
};

}  // namespace sceneops::roi_align_ops
