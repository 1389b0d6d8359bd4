// The corners' weights and their derivatives. A weight is a product of one factor for each axis.

#pragma once

#include "ops/grid/lattice.h"

namespace sceneops::grid_ops {

// A dual number: a value and its derivative along a direction.
template <class Real>
struct Dual {
  Real value;
  Real slope;

  SCENEOPS_INLINE Dual operator*(const Dual& other) const {
    return {value * other.value, value * other.slope + slope * other.value};
  }
};

// What _grid_blend calls k: a corner's weight, or its derivative along `direction` if that is not
// null. Derivatives are by world position.
template <class Real>
class Weights {
 public:
  SCENEOPS_INLINE Weights(const CellPosition<Real>& position, Mode mode, Real cell_size,
                          const Real* direction)
      : has_direction_(direction != nullptr) {
    const bool is_smooth = mode == Mode::kSmoothStep;
    const Real scale = mode == Mode::kNearest ? 0 : 1 / cell_size;
    for (int axis = 0; axis < kAxes; ++axis) {
      const Real along = has_direction_ ? direction[axis] : 0;
      const auto [low, high] = position.nearness[axis];
      const Real slope = is_smooth ? 6 * low * high * scale : scale;
      const Real curvature = is_smooth ? 6 * (low - high) * scale * scale : 0;
      factors_[axis][0] = {mode == Mode::kNearest ? 1 : eased(low, is_smooth), -along * slope};
      factors_[axis][1] = {eased(high, is_smooth), along * slope};
      slopes_[axis] = {slope, along * curvature};
    }
  }

  SCENEOPS_INLINE Real of(int corner) const {
    return pick(factor(0, corner) * factor(1, corner) * factor(2, corner));
  }

  // The derivative, along one axis, of the sum of k * value over the corners.
  SCENEOPS_INLINE Real derivative(int axis, const Real (&values)[kCorners]) const {
    const int bit = 1 << axis;
    Real sum = 0;
    SCENEOPS_UNROLL
    for (int c = 0; c < kCorners; ++c) {
      if ((c & bit) != 0) continue;
      const Dual<Real> across = factor((axis + 1) % kAxes, c) * factor((axis + 2) % kAxes, c);
      sum += (values[c | bit] - values[c]) * pick(slopes_[axis] * across);
    }
    return sum;
  }

 private:
  SCENEOPS_INLINE static Real eased(Real t, bool is_smooth) {
    return is_smooth ? t * t * (3 - 2 * t) : t;
  }

  SCENEOPS_INLINE Dual<Real> factor(int axis, int corner) const {
    return factors_[axis][corner >> axis & 1];
  }

  SCENEOPS_INLINE Real pick(Dual<Real> product) const {
    return has_direction_ ? product.slope : product.value;
  }

  Dual<Real> factors_[kAxes][2];
  Dual<Real> slopes_[kAxes];  // The high factor's derivative; the low one's is its negative.
  bool has_direction_;
};

}  // namespace sceneops::grid_ops
