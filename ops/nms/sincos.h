// Sine and cosine from basic arithmetic alone. Unlike those of the maths libraries, they give the
// same bits on every device.

#pragma once

#include <cmath>

#include "ops/common/portable.h"

namespace sceneops::nms_ops {

struct SinCos {
  double cos;
  double sin;
};

// 1 - x^2 / (n (n + 1)) * (1 - x^2 / ((n + 2) (n + 3)) * ...), which to 1e-17 is the cosine for
// n = 1 and sin(x) / x for n = 2, where |x| <= pi / 4.
template <int kN>
SCENEOPS_INLINE double taylor_tail(double square) {
  if constexpr (kN > 16) {
    return 1;
  } else {
    constexpr double kFactor = 1.0 / (kN * (kN + 1));
    return 1 - square * kFactor * taylor_tail<kN + 2>(square);
  }
}

// The angle is finite.
SCENEOPS_INLINE SinCos sincos_of(double radians) {
  // Pi / 2 in two parts. The first has 33 bits, so its product with a small count is exact.
  constexpr double kQuarterHigh = 0x1.921fb544p0;
  constexpr double kQuarterLow = 0x1.0b4611a626331p-34;
  constexpr double kQuarter = kQuarterHigh + kQuarterLow;
  if (fabs(radians) > 0x1p20) radians = fmod(radians, 4 * kQuarter);

  const double quarters = floor(radians * (1 / kQuarter) + 0.5);
  const double rest = (radians - quarters * kQuarterHigh) - quarters * kQuarterLow;
  const double cos = taylor_tail<1>(rest * rest);
  const double sin = rest * taylor_tail<2>(rest * rest);

  const int quadrant = static_cast<int>(quarters);
  const SinCos rotated = (quadrant & 1) != 0 ? SinCos{-sin, cos} : SinCos{cos, sin};
  return (quadrant & 2) != 0 ? SinCos{-rotated.cos, -rotated.sin} : rotated;
}

}  // namespace sceneops::nms_ops
