// Quantizer::hilbert_key for a SIMD vector of points at a time, with only as many bits as the cloud
// needs.

#pragma once

#include "ops/common/cpu/simd_level.h"
#include "ops/common/sort_keys.h"
#include "ops/common/spatial/quantizer.h"

namespace sceneops::spatial::cpu {

template <class T>
struct KeyParams {
  const T* points;
  int dims;
  Quantizer<T> quantizer;
  int axis_bits;  // From 5 to 27.
  int index_bits;
};

// Each item holds a point's index in its low bits. This writes the point's key above them.
template <SimdLevel kLevel, class T>
void hilbert_keys(const KeyParams<T>& params, Item* items, int count);

}  // namespace sceneops::spatial::cpu
