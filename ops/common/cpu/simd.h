// Vectors of the width that the including file is being compiled for.
//
// The linker keeps one copy of any inline function, whatever instructions it was compiled with. So
// a file that includes this calls only functions that are always inlined or have internal linkage:
// nothing from torch, and no template of the standard library.

#pragma once

#ifdef __x86_64__
#include <immintrin.h>
#endif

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

// Loads and stores need no alignment.
template <int kCount, class T>
SCENEOPS_INLINE Vector<T, kCount> load(const T* source) {
  Vector<T, kCount> vector;
  __builtin_memcpy(&vector, source, sizeof(vector));
  return vector;
}

template <class T>
SCENEOPS_INLINE Vector<T> load(const T* source) {
  return load<kLanes<T>>(source);
}

// Lane by lane. Both give `b` where either is NaN.

template <class Lanes>
SCENEOPS_INLINE Lanes vmin(Lanes a, Lanes b) {
  return a < b ? a : b;
}

template <class Lanes>
SCENEOPS_INLINE Lanes vmax(Lanes a, Lanes b) {
  return a > b ? a : b;
}

template <class T, int kCount = kLanes<T>>
SCENEOPS_INLINE T reduce_sum(Vector<T, kCount> vector) {
  if constexpr (kCount == 2) {
    return vector[0] + vector[1];
  } else {
    Vector<T, kCount / 2> halves[2];
    __builtin_memcpy(halves, &vector, sizeof(vector));
    return reduce_sum<T, kCount / 2>(halves[0] + halves[1]);
  }
}

template <class T, int kCount = kLanes<T>>
SCENEOPS_INLINE T reduce_min(Vector<T, kCount> vector) {
  if constexpr (kCount == 2) {
    return min<T>(vector[0], vector[1]);
  } else {
    Vector<T, kCount / 2> halves[2];
    __builtin_memcpy(halves, &vector, sizeof(vector));
    return reduce_min<T, kCount / 2>(vmin(halves[0], halves[1]));
  }
}

// One bit for each lane of a comparison's result.
template <class Mask>
SCENEOPS_INLINE unsigned lanes_where(Mask mask) {
  constexpr bool kIsNarrow = sizeof(mask[0]) == 4;
#if defined(__AVX512F__)
  const auto bits = reinterpret_cast<__m512i>(mask);
  return kIsNarrow ? _mm512_movepi32_mask(bits) : _mm512_movepi64_mask(bits);
#elif defined(__AVX__)
  return kIsNarrow ? _mm256_movemask_ps(reinterpret_cast<__m256>(mask))
                   : _mm256_movemask_pd(reinterpret_cast<__m256d>(mask));
#elif defined(__x86_64__)
  return kIsNarrow ? _mm_movemask_ps(reinterpret_cast<__m128>(mask))
                   : _mm_movemask_pd(reinterpret_cast<__m128d>(mask));
#else
  unsigned bits = 0;
  for (int lane = 0; lane < kBytes / (kIsNarrow ? 4 : 8); ++lane) bits |= (mask[lane] & 1U) << lane;
  return bits;
#endif
}

// a * b + c with one rounding. Without the instruction, each lane calls the maths library.
template <class T>
SCENEOPS_INLINE Vector<T> fma(Vector<T> a, Vector<T> b, Vector<T> c) {
  if constexpr (sizeof(T) == sizeof(float)) {
#if defined(__AVX512F__)
    return _mm512_fmadd_ps(a, b, c);
#elif defined(__FMA__) && defined(__AVX2__)
    return _mm256_fmadd_ps(a, b, c);
#else
    for (int lane = 0; lane < kLanes<T>; ++lane)
      c[lane] = __builtin_fmaf(a[lane], b[lane], c[lane]);
    return c;
#endif
  } else {
#if defined(__AVX512F__)
    return _mm512_fmadd_pd(a, b, c);
#elif defined(__FMA__) && defined(__AVX2__)
    return _mm256_fmadd_pd(a, b, c);
#else
    for (int lane = 0; lane < kLanes<T>; ++lane) c[lane] = __builtin_fma(a[lane], b[lane], c[lane]);
    return c;
#endif
  }
}

template <class T, class Lanes>
SCENEOPS_INLINE void store(T* target, Lanes vector) {
  static_assert(sizeof(vector[0]) == sizeof(T));
  __builtin_memcpy(target, &vector, sizeof(vector));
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
