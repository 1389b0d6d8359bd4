// Rotated boxes and their intersection.
//
// In the frame of one box, clamping the other's boundary into it traces their intersection. The
// area is a sum over four edges that is continuous in every input, so identical boxes, collinear
// edges and shared corners are not special cases.

#pragma once

#include <cmath>

#include "ops/nms/prefilter.h"
#include "ops/nms/sincos.h"

namespace sceneops::nms_ops {

// The rectangle |x| <= half_x, |y| <= half_y.
template <class T>
struct ClipRect {
  struct Point {
    T x;
    T y;
  };

  T half_x;
  T half_y;

  // One edge's term of the area that a counter-clockwise polygon has inside the rectangle.
  SCENEOPS_INLINE T area_under(Point from, Point to) const {
    const T first_x = clamped(from.x, half_x);
    const T last_x = clamped(to.x, half_x);
    if (first_x == last_x) return 0;
    const T run = to.x - from.x;
    const T rise = to.y - from.y;
    const T first_y = from.y + rise * ((first_x - from.x) / run);
    const T last_y = to.y + rise * ((last_x - to.x) / run);
    return (first_x - last_x) * mean_clamped_y(min(first_y, last_y), max(first_y, last_y));
  }

 private:
  SCENEOPS_INLINE static T clamped(T value, T limit) { return min(max(value, -limit), limit); }

  // Over a y that rises evenly from `low` to `high`.
  SCENEOPS_INLINE T mean_clamped_y(T low, T high) const {
    const T bottom = clamped(low, half_y);
    const T top = clamped(high, half_y);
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
    const SinCos axis = sincos_of(row[4]);
    return {row[0], row[1], row[2], row[3], static_cast<T>(axis.cos), static_cast<T>(axis.sin)};
  }

  SCENEOPS_INLINE T area() const { return width * height; }

  SCENEOPS_INLINE bool has_inside() const { return width > 0 && height > 0; }

  SCENEOPS_INLINE Aabb aabb() const {
    const double half_x = magnitude(width / 2 * cos) + magnitude(height / 2 * sin);
    const double half_y = magnitude(width / 2 * sin) + magnitude(height / 2 * cos);
    return aabb_around(x - half_x, y - half_y, x + half_x, y + half_y);
  }

  SCENEOPS_INLINE T intersection(const RotatedBox& other) const {
    if (!has_inside() || !other.has_inside()) return 0;
    // Work in the smaller box's frame, since rounding errors scale with its size.
    const bool is_smaller = area() <= other.area();
    const RotatedBox frame = is_smaller ? *this : other;
    const RotatedBox local = (is_smaller ? other : *this).in_frame_of(frame);
    const T inside = local.area_inside({frame.width / 2, frame.height / 2});
    return min(max<T>(0, inside), frame.area());
  }

  SCENEOPS_INLINE bool has_nan_with(const RotatedBox& other) const {
    return !(magnitude(width + other.width) >= 0);
  }

  SCENEOPS_INLINE T iou(const RotatedBox& other) const {
    if (has_nan_with(other)) return NAN;
    const T overlap = intersection(other);
    return overlap == 0 ? 0 : overlap / (area() + other.area() - overlap);
  }

  SCENEOPS_INLINE RotatedBox in_frame_of(const RotatedBox& frame) const {
    const T dx = x - frame.x;
    const T dy = y - frame.y;
    const T local_sin = frame.cos * sin - frame.sin * cos;
    T local_cos = frame.cos * cos + frame.sin * sin;
    // Parallel boxes keep their sizes exactly.
    if (local_sin == 0) local_cos = local_cos < 0 ? -1 : 1;
    return {dx * frame.cos + dy * frame.sin,
            dy * frame.cos - dx * frame.sin,
            width,
            height,
            local_cos,
            local_sin};
  }

 private:
  SCENEOPS_INLINE static T magnitude(T value) { return std::fabs(value); }

  SCENEOPS_INLINE T area_inside(const ClipRect<T>& clip) const {
    using Point = typename ClipRect<T>::Point;
    const Point along{width / 2 * cos, width / 2 * sin};
    const Point across{-height / 2 * sin, height / 2 * cos};
    // The separating-axis test. Without it, disjoint boxes would give rounding noise instead of 0.
    const bool overlaps = magnitude(x) < clip.half_x + magnitude(along.x) + magnitude(across.x) &&
                          magnitude(y) < clip.half_y + magnitude(along.y) + magnitude(across.y) &&
                          magnitude(x * cos + y * sin) < width / 2 + clip.half_x * magnitude(cos) +
                                                             clip.half_y * magnitude(sin) &&
                          magnitude(y * cos - x * sin) < height / 2 + clip.half_x * magnitude(sin) +
                                                             clip.half_y * magnitude(cos);
    if (!overlaps) return 0;

    const Point a{x + along.x + across.x, y + along.y + across.y};
    const Point b{x - along.x + across.x, y - along.y + across.y};
    const Point c{x - along.x - across.x, y - along.y - across.y};
    const Point d{x + along.x - across.x, y + along.y - across.y};
    return (clip.area_under(a, b) + clip.area_under(c, d)) +
           (clip.area_under(b, c) + clip.area_under(d, a));
  }
};

}  // namespace sceneops::nms_ops
