// The bits of floating-point numbers.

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

}  // namespace sceneops
