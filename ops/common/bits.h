// The bits of numbers.

#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <type_traits>

#ifdef __CUDACC__
#include <cuda/std/bit>
#endif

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

// <bit> for host and device code. A build without CUDA has no libcu++.
#ifdef __CUDACC__
namespace bit_library = ::cuda::std;
#else
namespace bit_library = ::std;
#endif

using bit_library::countr_zero;
using bit_library::popcount;

// Takes any integer that is not negative, and returns an int in every version of the libraries.
SCENEOPS_INLINE int bit_width(uint64_t value) {
  return 64 - bit_library::countl_zero(value);
}

template <class T>
SCENEOPS_INLINE bool is_finite_number(T value) {
  return value - value == 0;
}

}  // namespace sceneops
