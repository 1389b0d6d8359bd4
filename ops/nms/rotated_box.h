// Rotated boxes and their intersection.
//
// In the frame of one box, clamping the other's boundary into it traces their intersection. The
// area is a sum over four edges that is continuous in every input, so identical boxes, collinear
// edges and shared corners are not special cases.

#pragma once

#include <cmath>

#include "ops/nms/direction.h"
#include "ops/nms/hull.h"

namespace sceneops::nms_ops {

// The rectangle |x| <= reach_x, |y| <= reach_y.
template <class T>
struct Window {
  struct Point {
    T x;
    T y;
  };

  T reach_x;
  T reach_y;

  // An edge's share of the area that a counter-clockwise polygon has inside the window.
  SCENEOPS_INLINE T area_under(Point from, Point to) const {
    const T first_x = clamped(from.x, reach_x);
    const T last_x = clamped(to.x, reach_x);
    if (first_x == last_x) return 0;
    const T run = to.x - from.x;
    const T rise = to.y - from.y;
    const T first_y = from.y + rise * ((first_x - from.x) / run);
    const T last_y = to.y + rise * ((last_x - to.x) / run);
    return (first_x - last_x) * mean_clamped_y(min(first_y, last_y), max(first_y, last_y));
  }

 private:
  SCENEOPS_INLINE static T clamped(T value, T reach) { return min(max(value, -reach), reach); }

  // Over a y that rises evenly from `low` to `high`.
  SCENEOPS_INLINE T mean_clamped_y(T low, T high) const {
    const T bottom = clamped(low, reach_y);
    const T top = clamped(high, reach_y);
    if (bottom == top) return bottom;
    return bottom + (top - bottom) * (((high - top) + (top - bottom) / 2) / (high - low));
  }
};

template <class T>
struct RotatedBox {
  using Value = T;
  static constexpr int kColumns = 5;

  T x;
  T y;
  T width;
  T height;
  T cos;
  T sin;

  // A row that is not finite gives a box whose area is NaN.
  SCENEOPS_INLINE static RotatedBox from_row(const T* row) {
    bool is_finite = true;
    for (int column = 0; column < kColumns; ++column)
      is_finite &= magnitude(row[column]) < kInfinity;
    if (!is_finite) return {0, 0, NAN, NAN, 1, 0};
    const Direction axis = direction_of(row[4]);
    return {row[0], row[1], row[2], row[3], static_cast<T>(axis.cos), static_cast<T>(axis.sin)};
  }

  SCENEOPS_INLINE T area() const { return width * height; }

  SCENEOPS_INLINE bool has_inside() const { return width > 0 && height > 0; }

  SCENEOPS_INLINE Outline outline() const {
    const double reach_x = magnitude(width / 2 * cos) + magnitude(height / 2 * sin);
    const double reach_y = magnitude(width / 2 * sin) + magnitude(height / 2 * cos);
    return outline_around(x - reach_x, y - reach_y, x + reach_x, y + reach_y);
  }

  SCENEOPS_INLINE T intersection(const RotatedBox& other) const {
    if (!has_inside() || !other.has_inside()) return 0;
    // Rounding errors scale with the box that gives the frame.
    const bool is_smaller = area() <= other.area();
    const RotatedBox frame = is_smaller ? *this : other;
    const RotatedBox seen = (is_smaller ? other : *this).seen_from(frame);
    const T inside = seen.area_inside({frame.width / 2, frame.height / 2});
    return min(max<T>(0, inside), frame.area());
  }

  SCENEOPS_INLINE T iou(const RotatedBox& other) const {
    if (!(magnitude(width + other.width) >= 0)) return NAN;
    const T shared = intersection(other);
    return shared == 0 ? 0 : shared / (area() + other.area() - shared);
  }

 private:
  SCENEOPS_INLINE static T magnitude(T value) { return std::fabs(value); }

  SCENEOPS_INLINE RotatedBox seen_from(const RotatedBox& frame) const {
    const T dx = x - frame.x;
    const T dy = y - frame.y;
    const T turn_sin = frame.cos * sin - frame.sin * cos;
    T turn_cos = frame.cos * cos + frame.sin * sin;
    // Parallel boxes keep their sizes exactly.
    if (turn_sin == 0) turn_cos = turn_cos < 0 ? -1 : 1;
    return {dx * frame.cos + dy * frame.sin,
            dy * frame.cos - dx * frame.sin,
            width,
            height,
            turn_cos,
            turn_sin};
  }

  SCENEOPS_INLINE T area_inside(const Window<T>& window) const {
    using Point = typename Window<T>::Point;
    const Point along{width / 2 * cos, width / 2 * sin};
    const Point across{-height / 2 * sin, height / 2 * cos};
    // Without a separating axis, the sum for boxes apart would be rounding noise instead of 0.
    const bool overlaps =
        magnitude(x) < window.reach_x + magnitude(along.x) + magnitude(across.x) &&
        magnitude(y) < window.reach_y + magnitude(along.y) + magnitude(across.y) &&
        magnitude(x * cos + y * sin) <
            width / 2 + window.reach_x * magnitude(cos) + window.reach_y * magnitude(sin) &&
        magnitude(y * cos - x * sin) <
            height / 2 + window.reach_x * magnitude(sin) + window.reach_y * magnitude(cos);
    if (!overlaps) return 0;

    const Point a{x + along.x + across.x, y + along.y + across.y};
    const Point b{x - along.x + across.x, y - along.y + across.y};
    const Point c{x - along.x - across.x, y - along.y - across.y};
    const Point d{x + along.x - across.x, y + along.y - across.y};
    return (window.area_under(a, b) + window.area_under(c, d)) +
           (window.area_under(b, c) + window.area_under(d, a));
  }
};

}  // namespace sceneops::nms_ops
