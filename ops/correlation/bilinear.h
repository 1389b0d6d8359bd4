// Where a warp samples: the arithmetic that CPU and CUDA share, rounded alike on both so that they
// mask the same pixels.

#pragma once

#include <cmath>
#include <cstdint>

#include "ops/common/portable.h"
#include "ops/correlation/geometry.h"

namespace sceneops::correlation_ops {

struct WarpOptions {
  double flow_scale;
  double mask_threshold;
};

// The 2x2 pixels around a position. Corner k is at row y + k / 2 and column x + k % 2.
template <class T>
struct Sample {
  int y = 0;
  int x = 0;
  T down = 0;       // The weight of the lower row.
  T right = 0;      // The weight of the right column.
  int corners = 0;  // Bit k: corner k is inside the image. None for a masked pixel.

  SCENEOPS_INLINE bool has(int corner) const { return (corners >> corner & 1) != 0; }

  SCENEOPS_INLINE T weight(int corner) const {
    return (corner / 2 != 0 ? down : 1 - down) * (corner % 2 != 0 ? right : 1 - right);
  }

  // The derivatives of the sample along x and y, from its corner values (zero outside the image).
  SCENEOPS_INLINE T slope_x(const T (&values)[4]) const {
    return (1 - down) * (values[1] - values[0]) + down * (values[3] - values[2]);
  }
  SCENEOPS_INLINE T slope_y(const T (&values)[4]) const {
    return (1 - right) * (values[2] - values[0]) + right * (values[3] - values[1]);
  }
};

// The share of a sample's weight along one axis that is inside the image; exactly 1 if all of it.
template <class T>
SCENEOPS_INLINE T coverage(bool low_inside, bool high_inside, T high_weight) {
  if (low_inside) return high_inside ? T{1} : 1 - high_weight;
  return high_inside ? high_weight : T{0};
}

template <class T>
SCENEOPS_INLINE Sample<T> locate_sample(int y, int x, T flow_y, T flow_x, int height, int width,
                                        T flow_scale, T mask_threshold) {
  const T dy = rounded_product(flow_y, flow_scale);
  const T dx = rounded_product(flow_x, flow_scale);
  constexpr T kFar = 2 * kMaxExtent;
  if (!(std::fabs(dy) < kFar && std::fabs(dx) < kFar)) return {};  // NaN too.

  // The pixel is added as an integer, so the fraction keeps its precision on large images.
  const T whole_y = std::floor(dy);
  const T whole_x = std::floor(dx);
  Sample<T> sample{y + static_cast<int>(whole_y), x + static_cast<int>(whole_x), dy - whole_y,
                   dx - whole_x};
  const bool top = is_inside(sample.y, height);
  const bool bottom = is_inside(sample.y + 1, height);
  const bool left = is_inside(sample.x, width);
  const bool right = is_inside(sample.x + 1, width);
  if (coverage(top, bottom, sample.down) * coverage(left, right, sample.right) >= mask_threshold) {
    const int columns = (left ? 0b01 : 0) | (right ? 0b10 : 0);
    sample.corners = (top ? columns : 0) | (bottom ? columns << 2 : 0);
  }
  return sample.corners != 0 ? sample : Sample<T>{};
}

}  // namespace sceneops::correlation_ops
