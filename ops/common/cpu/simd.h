// Vectors of the width that the including file is being compiled for.
//
// The linker keeps one copy of any inline function, whatever instructions it was compiled with. So
// a file that includes this calls only functions that are always inlined or have internal linkage:
// nothing from torch, and no template of the standard library.

#pragma once

#include "ops/common/cpu/simd_level.h"
#include "ops/common/portable.h"

namespace sceneops::simd {

constexpr SimdLevel kLevel = SimdLevel::SCENEOPS_SIMD_LEVEL;
constexpr int kBytes = kLevel == SimdLevel::kAvx512 ? 64 : kLevel == SimdLevel::kAvx2 ? 32 : 16;

template <class T>
constexpr int kLanes = kBytes / sizeof(T);

template <class T, int kCount>
struct VectorOf {
  using Type __attribute__((vector_size(kCount * sizeof(T)))) = T;
};

template <class T, int kCount = kLanes<T>>
using Vector = typename VectorOf<T, kCount>::Type;

template <class T>
SCENEOPS_INLINE Vector<T> load(const T* source) {
  Vector<T> vector;
  __builtin_memcpy(&vector, source, kBytes);
  return vector;
}

template <class T>
SCENEOPS_INLINE Vector<T, 2> load_pair(const T* source) {
  Vector<T, 2> pair;
  __builtin_memcpy(&pair, source, sizeof(pair));
  return pair;
}

template <class T, int kCount = kLanes<T>>
SCENEOPS_INLINE T sum_lanes(Vector<T, kCount> vector) {
  if constexpr (kCount == 2) {
    return vector[0] + vector[1];
  } else {
    Vector<T, kCount / 2> halves[2];
    __builtin_memcpy(halves, &vector, sizeof(vector));
    return sum_lanes<T, kCount / 2>(halves[0] + halves[1]);
  }
}

template <class T>
SCENEOPS_INLINE void store(T* target, Vector<T> vector) {
  __builtin_memcpy(target, &vector, kBytes);
}

// Stores the first `count` lanes, or all if there are no more.
template <class T>
SCENEOPS_INLINE void store_first(T* target, Vector<T> vector, int count) {
  if (count >= kLanes<T>) return store(target, vector);
  T lanes[kLanes<T>];
  store(lanes, vector);
  __builtin_memcpy(target, lanes, count * sizeof(T));
}

}  // namespace sceneops::simd
