// Where a sample lies in its level, for both devices.

#pragma once

#include <cmath>
#include <cstdint>

#include "ops/common/portable.h"

namespace sceneops::attention_ops {

constexpr int kMostLevels = 32;
constexpr int kCorners = 4;  // Row by row.

struct alignas(16) Level {
  int height;
  int width;
  int start;       // Its first pixel among those of all levels.
  int sample_end;  // Among those of one query and head.
};

template <class Real>
class Sample {
 public:
  SCENEOPS_INLINE Sample(const Level& level, Real x, Real y, bool is_discrete)
      : level_(level), x_(x, level.width, is_discrete), y_(y, level.height, is_discrete) {}

  // Otherwise it adds nothing, and nothing else here has a meaning.
  SCENEOPS_INLINE bool is_inside() const { return x_.is_near && y_.is_near; }

  // A corner outside the map has no share, and stands on one of the others.
  SCENEOPS_INLINE int column(int corner) const { return x_.place[corner % 2]; }
  SCENEOPS_INLINE int row(int corner) const { return y_.place[corner / 2]; }
  SCENEOPS_INLINE int pixel(int corner) const {
    return level_.start + row(corner) * level_.width + column(corner);
  }

  SCENEOPS_INLINE Real share(int corner) const {
    return x_.share[corner % 2] * y_.share[corner / 2];
  }

  // From the product of the result's gradient with each corner's values, the gradients of x and y
  // for a weight of 1, and that of the weight.
  struct Gradients {
    Real x;
    Real y;
    Real weight;
  };

  SCENEOPS_INLINE Gradients gradients(const Real (&products)[kCorners]) const {
    Gradients sums{};
    SCENEOPS_UNROLL
    for (int corner = 0; corner < kCorners; ++corner) {
      sums.x += products[corner] * x_.slope[corner % 2] * y_.share[corner / 2];
      sums.y += products[corner] * x_.share[corner % 2] * y_.slope[corner / 2];
      sums.weight += products[corner] * share(corner);
    }
    return sums;
  }

 private:
  struct Axis {
    SCENEOPS_INLINE Axis(Real location, int size, bool is_discrete) {
      const auto extent = static_cast<Real>(size);
      // Rounded twice on both devices, so that they agree on the pixel.
      Real position = rounded_product(location, extent) + Real(is_discrete ? 0.5 : -0.5);
      if (is_discrete) {
        // NaN stays.
        position = position < 0 ? 0 : position >= extent ? extent - 1 : floored(position);
      }
      is_near = position > -1 && position < extent && size > 0;
      const Real whole = floored(position);
      const int low = static_cast<int>(is_near ? whole : 0);
      const bool has_low = is_near && low >= 0;
      const bool has_high = is_near && low + 1 < size && !is_discrete;
      place[0] = max(low, 0);
      place[1] = has_high ? low + 1 : place[0];
      share[0] = has_low ? 1 - (position - whole) : 0;
      share[1] = has_high ? position - whole : 0;
      slope[0] = has_low && !is_discrete ? -extent : 0;
      slope[1] = has_high ? extent : 0;
    }

    static SCENEOPS_INLINE Real floored(Real value) {
      return sizeof(Real) == sizeof(float) ? floorf(value) : floor(value);
    }

    bool is_near;
    int place[2]{};
    Real share[2]{};
    Real slope[2]{};  // Of the share, by the location.
  };

  Level level_;
  Axis x_;
  Axis y_;
};

}  // namespace sceneops::attention_ops
