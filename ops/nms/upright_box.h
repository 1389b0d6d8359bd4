// Axis-aligned boxes and their intersection.

#pragma once

#include <type_traits>

#include "ops/nms/prefilter.h"

namespace sceneops::nms_ops {

// Each step rounds as torchvision's CPU kernel does, so nothing here may be fused or reordered.
template <class T>
struct UprightBox {
  using Value = T;
  static constexpr int kColumns = 4;

  T x1;
  T y1;
  T x2;
  T y2;

  SCENEOPS_INLINE static UprightBox from_row(const T* row) {
    return {row[0], row[1], row[2], row[3]};
  }

  SCENEOPS_INLINE T area() const { return (x2 - x1) * (y2 - y1); }

  SCENEOPS_INLINE bool has_inside() const { return x2 > x1 && y2 > y1; }

  SCENEOPS_INLINE Aabb aabb() const {
    if constexpr (std::is_same_v<T, float>) {
      return {x1, y1, x2, y2};
    } else {
      return aabb_around(x1, y1, x2, y2);
    }
  }

  SCENEOPS_INLINE T intersection(const UprightBox& other) const {
    return max<T>(0, min(x2, other.x2) - max(x1, other.x1)) *
           max<T>(0, min(y2, other.y2) - max(y1, other.y1));
  }
};

}  // namespace sceneops::nms_ops
