// The exponential from basic arithmetic alone. Unlike those of the maths libraries, it gives the
// same bits on every device.

#pragma once

#include <cstdint>

#include "ops/common/bits.h"

namespace sceneops::nms_ops {

constexpr int kLeastExponent = -707;

// The terms from kFirst to kLast of the series 1 + x + x^2 / 2 + ..., every second one, divided by
// the first.
template <int kFirst, int kLast>
SCENEOPS_INLINE double alternate_terms(double square) {
  if constexpr (kFirst + 2 > kLast) {
    return 1;
  } else {
    constexpr double kFactor = 1.0 / ((kFirst + 1) * (kFirst + 2));
    return 1 + square * kFactor * alternate_terms<kFirst + 2, kLast>(square);
  }
}

// For x from kLeastExponent to 0. A float32 result is nearly always the nearest one. It has no
// branch or conversion to an integer, so that a loop over it is vectorised.
template <class T>
SCENEOPS_INLINE T exponential(T x) {
  // The logarithm of 2 in two parts. The first has 32 bits, so its product with a count is exact.
  constexpr double kLogHigh = 0x1.62e42fee00000p-1;  // NOLINT(modernize-use-std-numbers)
  constexpr double kLogLow = 0x1.a39ef35793c76p-33;
  constexpr double kRounder = 0x1.8p52;  // A sum with it is a whole number, held in the low bits.
  const double rounded = x * (1 / (kLogHigh + kLogLow)) + kRounder;
  const double octaves = rounded - kRounder;
  const double rest = (x - octaves * kLogHigh) - octaves * kLogLow;
  constexpr int kLast = sizeof(T) == sizeof(float) ? 9 : 13;
  const double square = rest * rest;
  const double power = alternate_terms<0, kLast>(square) + rest * alternate_terms<1, kLast>(square);
  return static_cast<T>(power * from_bits<double>((bits_of(rounded) + 1023) << 52));
}

}  // namespace sceneops::nms_ops
