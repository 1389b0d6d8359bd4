// 3-D boxes that are rotated about the vertical axis, and the measures of a pair of boxes.

#pragma once

#include "ops/common/bits.h"
#include "ops/nms/kernels.h"
#include "ops/nms/rotated_box.h"

namespace sceneops::nms_ops {

template <class T>
struct Cuboid {
  using Value = T;
  static constexpr int kColumns = 7;

  RotatedBox<T> footprint;
  T z;
  T height;

  // A row that is not finite gives a footprint whose area is NaN.
  SCENEOPS_INLINE static Cuboid from_row(const T* row) {
    const bool is_finite = is_finite_number(row[2]) && is_finite_number(row[5]);
    const T from_above[] = {is_finite ? row[0] : NAN, row[1], row[3], row[4], row[6]};
    return {RotatedBox<T>::from_row(from_above), row[2], row[5]};
  }

  SCENEOPS_INLINE Aabb aabb() const { return footprint.aabb(); }

  SCENEOPS_INLINE T iou(const Cuboid& other) const {
    if (footprint.has_nan_with(other.footprint)) return NAN;
    // From the centres' distance, so that a box within another keeps its height exactly.
    const T shared =
        min(min(height, other.height), (height + other.height) / 2 - std::fabs(z - other.z));
    const T overlap = shared > 0 ? footprint.intersection(other.footprint) * shared : 0;
    const T volumes = footprint.area() * height + other.footprint.area() * other.height;
    return overlap == 0 ? 0 : overlap / (volumes - overlap);
  }

  // As in mmcv, the top and the bottom belong to the box, and the sides do not.
  SCENEOPS_INLINE bool contains(T point_x, T point_y, T point_z) const {
    const T dx = point_x - footprint.x;
    const T dy = point_y - footprint.y;
    return std::fabs(dx * footprint.cos + dy * footprint.sin) < footprint.width / 2 &&
           std::fabs(dy * footprint.cos - dx * footprint.sin) < footprint.height / 2 &&
           std::fabs(point_z - z) <= height / 2;
  }
};

// A measure is zero for boxes whose bounding boxes are apart.

template <class AnyBox>
struct IouOf {
  using Box = AnyBox;
  using Value = typename Box::Value;

  SCENEOPS_INLINE static Value of(const Box& first, const Box& second) { return first.iou(second); }
};

template <class T>
struct IntersectionOf {
  using Box = RotatedBox<T>;
  using Value = T;

  SCENEOPS_INLINE static T of(const Box& first, const Box& second) {
    return first.has_nan_with(second) ? NAN : first.intersection(second);
  }
};

// Calls run with the measure that the parameters name.
template <class Run>
void dispatch_measure(const IouParams& params, const Run& run) {
  dispatch_float(params.boxes1.element_bytes, [&]<class T>(T) {
    if (params.measure == Measure::kIou) return run(IouOf<RotatedBox<T>>());
    params.measure == Measure::kIou3d ? run(IouOf<Cuboid<T>>()) : run(IntersectionOf<T>());
  });
}

}  // namespace sceneops::nms_ops
