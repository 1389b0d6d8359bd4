// The distance arithmetic of spatial/points.h in each lane of a SIMD vector.

#pragma once

#include "ops/chamfer/kernels.h"
#include "ops/common/cpu/simd.h"

namespace sceneops::chamfer_ops::cpu {

using namespace simd;

template <class T>
using Keys = Vector<Key<T>>;

template <int kNorm, class T>
SCENEOPS_INLINE Vector<T> add_axes(Vector<T> sums, Vector<T> differences) {
  if constexpr (kNorm == 2) {
    return simd::fma<T>(differences, differences, sums);
  } else {
    constexpr auto kMagnitude = static_cast<Key<T>>(~BitsOf<T>{0} >> 1);
    return sums + reinterpret_cast<Vector<T>>(reinterpret_cast<Keys<T>>(differences) & kMagnitude);
  }
}

template <class T>
SCENEOPS_INLINE Keys<T> keys_of(Vector<T> distances) {
  const auto bits = reinterpret_cast<Vector<BitsOf<T>>>(distances);
  const auto nan = Vector<BitsOf<T>>{} + kNanKey<T>;
  return reinterpret_cast<Keys<T>>(bits < nan ? bits : nan);
}

}  // namespace sceneops::chamfer_ops::cpu
