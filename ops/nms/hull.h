// The screen: a cheap float32 test that rejects most pairs of boxes, and never one in which a box
// suppresses the other. One form serves every kind of box, and whole groups of boxes.
//
// IoU > t means that the intersection exceeds t / (1 + t) of each area, added. So each box has a
// quota, and a pair passes if its hulls overlap by more than both quotas together.

#pragma once

#include <cmath>
#include <cstdint>

#include "ops/common/portable.h"

namespace sceneops::nms_ops {

constexpr float kInfinity = INFINITY;

// An upright rectangle around a box.
struct Outline {
  float x1;
  float y1;
  float x2;
  float y2;
};

struct alignas(16) Hull {
  Outline outline;
  float quota;    // Infinite for a box that takes no part; minus infinity to pass all others.
  int32_t label;  // A hash of the label, not negative.
  int32_t rank;   // The place in the visiting order.
  // That of the smallest box that could suppress this one, for groups that hold smaller ones too.
  float least_rival_quota;

  SCENEOPS_INLINE bool is_inert() const { return quota == kInfinity; }

  SCENEOPS_INLINE static constexpr Hull inert() {
    return {{0, 0, 0, 0}, kInfinity, 0, INT32_MAX, 0};
  }
};

// The extremes of a group of hulls: whatever passes one of them passes these.
struct alignas(16) Bounds {
  Outline outline;
  float width;
  float height;
  float quota;
  int32_t rank;
  int32_t least_label;
  int32_t greatest_label;

  SCENEOPS_INLINE static constexpr Bounds empty() {
    return {
        {kInfinity, kInfinity, -kInfinity, -kInfinity}, 0, 0, kInfinity, INT32_MAX, INT32_MAX, -1};
  }

  SCENEOPS_INLINE static Bounds of(const Hull& hull) {
    if (hull.is_inert()) return empty();
    const Outline& box = hull.outline;
    return {box, box.x2 - box.x1, box.y2 - box.y1, hull.quota, hull.rank, hull.label, hull.label};
  }

  SCENEOPS_INLINE void include(const Bounds& other) {
    outline = {min(outline.x1, other.outline.x1), min(outline.y1, other.outline.y1),
               max(outline.x2, other.outline.x2), max(outline.y2, other.outline.y2)};
    width = max(width, other.width);
    height = max(height, other.height);
    quota = min(quota, other.quota);
    rank = min(rank, other.rank);
    least_label = min(least_label, other.least_label);
    greatest_label = max(greatest_label, other.greatest_label);
  }
};

// An outline for a box that float32 cannot hold exactly. The margin covers the rounding of its
// intersections, and keeps the product of two overlaps from underflowing.
SCENEOPS_INLINE Outline outline_around(double x1, double y1, double x2, double y2) {
  const double reach_x = max(fabs(x1), fabs(x2));
  const double reach_y = max(fabs(y1), fabs(y2));
  if (!(reach_x < 0x1p60 && reach_y < 0x1p60)) return {-0x1p62F, -0x1p62F, 0x1p62F, 0x1p62F};
  const double margin = ((x2 - x1) + (y2 - y1)) * 0x1p-18 + 0x1p-60;
  const double margin_x = margin + reach_x * 0x1p-23;
  const double margin_y = margin + reach_y * 0x1p-23;
  return {static_cast<float>(x1 - margin_x), static_cast<float>(y1 - margin_y),
          static_cast<float>(x2 + margin_x), static_cast<float>(y2 + margin_y)};
}

}  // namespace sceneops::nms_ops
