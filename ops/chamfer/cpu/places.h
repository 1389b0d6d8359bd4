// The curve of ops/chamfer/curve.h for a vector of points at a time, and only as fine as a cloud
// needs it. Compiled once for each vector width.

#pragma once

#include "ops/chamfer/curve.h"
#include "ops/common/cpu/simd_level.h"
#include "ops/common/sort_keys.h"

namespace sceneops::chamfer_ops::cpu {

// An item holds a point's index, and above it the point's place on the curve.
template <class T>
struct Curve {
  const T* points;
  int dims;
  Frame<T> frame;
  int axis_bits;  // From 5 to 27.
  int index_bits;
};

// Replaces the places in the items.
template <SimdLevel kLevel, class T>
void place_for(const Curve<T>& curve, Item* items, int count);

template <class T>
auto place_kernel() {
  return for_simd_level([](auto level) { return &place_for<level.value, T>; });
}

}  // namespace sceneops::chamfer_ops::cpu
