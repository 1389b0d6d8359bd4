// The levels of a pyramid, and where a window lies in one, for both devices.

#pragma once

#include <cmath>
#include <cstdint>

#include "ops/common/portable.h"

namespace sceneops::lookup_ops {

constexpr int kMostLevels = 16;

struct Level {
  int height;
  int width;
  int start;

  // Among the places of all levels, or -1 for a pixel outside this one.
  SCENEOPS_INLINE int place(int row, int column) const {
    return is_inside(row, height) && is_inside(column, width) ? start + row * width + column : -1;
  }
};

// A stereo pyramid is that of a single row.
struct Levels {
  int count;
  bool is_stereo;
  int height;
  int width;
  int places;
  int starts[kMostLevels + 1];

  SCENEOPS_INLINE int row_bits(int level) const { return is_stereo ? 0 : level; }

  SCENEOPS_INLINE Level operator[](int level) const {
    return {height >> row_bits(level), width >> level, starts[level]};
  }
};

// The samples of a window share one fraction, so n of them blend n + 1 adjacent scores.
template <class Real>
struct Axis {
  int first;  // Of those scores.
  Real low;   // The weights of a sample's two scores.
  Real high;

  // `is_slope` gives the weights of the derivative by the coordinate.
  static SCENEOPS_INLINE Axis at(Real coordinate, int level, int size, int radius, bool is_slope) {
    const Real scale = Real{1} / static_cast<Real>(1 << level);
    const Real position = coordinate * scale;
    const Real whole = sizeof(Real) == sizeof(float) ? floorf(position) : floor(position);
    // Beyond this, and for NaN, every score is outside.
    if (!(whole >= static_cast<Real>(-radius - 1) && whole < static_cast<Real>(size + radius))) {
      return {size, 0, 0};
    }
    const Real fraction = position - whole;
    return {static_cast<int>(whole) - radius, is_slope ? -scale : 1 - fraction,
            is_slope ? scale : fraction};
  }
};

template <class Real>
struct Window {
  Axis<Real> x;
  Axis<Real> y;
};

}  // namespace sceneops::lookup_ops
