// The prefilter: a cheap float32 test that rejects most pairs of boxes, but never one in which a
// box suppresses the other. It works on proxies, which look the same for every kind of box, and on
// the bounds of whole groups of them.
//
// IoU > t means that the intersection exceeds t / (1 + t) times the sum of the two areas. Each
// box's term of that sum is its `min_overlap`, and a pair passes if its bounding boxes overlap by
// more than both terms together.

#pragma once

#include <cmath>
#include <cstdint>

#include "ops/common/portable.h"

namespace sceneops::nms_ops {

constexpr float kInfinity = INFINITY;

// An axis-aligned bounding box.
struct Aabb {
  float x1;
  float y1;
  float x2;
  float y2;
};

// What the prefilter knows of one box.
struct alignas(16) Proxy {
  Aabb aabb;
  float min_overlap;  // Infinity passes no other box, and minus infinity passes all.
  int32_t label;      // A hash of the label, not negative.
  int32_t rank;       // The position in order of falling score.
  // The min_overlap of the smallest box that could suppress this one. It tightens the test against
  // a group that holds smaller boxes too.
  float suppressor_min_overlap;

  // Such a box neither suppresses nor is suppressed.
  SCENEOPS_INLINE bool is_inactive() const { return min_overlap == kInfinity; }

  SCENEOPS_INLINE static constexpr Proxy inactive() {
    return {{0, 0, 0, 0}, kInfinity, 0, INT32_MAX, 0};
  }
};

// The extremes of a group of proxies. A box that passes against any of them passes against these.
struct alignas(16) Bounds {
  Aabb aabb;
  float width;
  float height;
  float min_overlap;
  int32_t rank;
  int32_t min_label;
  int32_t max_label;

  SCENEOPS_INLINE static constexpr Bounds empty() {
    return {
        {kInfinity, kInfinity, -kInfinity, -kInfinity}, 0, 0, kInfinity, INT32_MAX, INT32_MAX, -1};
  }

  SCENEOPS_INLINE static Bounds of(const Proxy& proxy) {
    if (proxy.is_inactive()) return empty();
    const Aabb& box = proxy.aabb;
    return {box,        box.x2 - box.x1, box.y2 - box.y1, proxy.min_overlap,
            proxy.rank, proxy.label,     proxy.label};
  }

  SCENEOPS_INLINE void include(const Bounds& other) {
    aabb = {min(aabb.x1, other.aabb.x1), min(aabb.y1, other.aabb.y1), max(aabb.x2, other.aabb.x2),
            max(aabb.y2, other.aabb.y2)};
    width = max(width, other.width);
    height = max(height, other.height);
    min_overlap = min(min_overlap, other.min_overlap);
    rank = min(rank, other.rank);
    min_label = min(min_label, other.min_label);
    max_label = max(max_label, other.max_label);
  }
};

// The bounding box of a box that float32 cannot hold exactly. The margin covers the rounding of its
// intersections, and keeps the product of two overlaps from underflowing.
SCENEOPS_INLINE Aabb aabb_around(double x1, double y1, double x2, double y2) {
  const double max_x = max(fabs(x1), fabs(x2));
  const double max_y = max(fabs(y1), fabs(y2));
  if (!(max_x < 0x1p60 && max_y < 0x1p60)) return {-0x1p62F, -0x1p62F, 0x1p62F, 0x1p62F};
  const double margin = ((x2 - x1) + (y2 - y1)) * 0x1p-18 + 0x1p-60;
  const double margin_x = margin + max_x * 0x1p-23;
  const double margin_y = margin + max_y * 0x1p-23;
  return {static_cast<float>(x1 - margin_x), static_cast<float>(y1 - margin_y),
          static_cast<float>(x2 + margin_x), static_cast<float>(y2 + margin_y)};
}

}  // namespace sceneops::nms_ops
