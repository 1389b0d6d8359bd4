// The bits of numbers.

#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "ops/common/portable.h"

namespace sceneops {

template <class T>
using BitsOf = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;

template <class T>
SCENEOPS_INLINE BitsOf<T> bits_of(T value) {
  BitsOf<T> bits;
  memcpy(&bits, &value, sizeof(bits));
  return bits;
}

template <class T>
SCENEOPS_INLINE T from_bits(BitsOf<T> bits) {
  T value;
  memcpy(&value, &bits, sizeof(value));
  return value;
}

SCENEOPS_INLINE int count_bits(uint32_t bits) {
#ifdef __CUDA_ARCH__
  return __popc(bits);
#else
  return __builtin_popcount(bits);
#endif
}

// The position of the lowest set bit, of which there must be one.
SCENEOPS_INLINE int lowest_bit(uint32_t bits) {
#ifdef __CUDA_ARCH__
  return __ffs(bits) - 1;
#else
  return __builtin_ctz(bits);
#endif
}

template <class T>
SCENEOPS_INLINE bool is_finite_number(T value) {
  return value - value == 0;
}

}  // namespace sceneops
