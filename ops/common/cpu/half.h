// Loads values of any dtype in their opmath type, with no copy of the tensor. The rule of simd.h
// applies.

#pragma once

#include "ops/common/accessor.h"
#include "ops/common/cpu/simd.h"

namespace sceneops::simd {

template <int kCount>
SCENEOPS_INLINE Vector<float, kCount> from_float16(Vector<uint16_t, kCount> halves) {
#ifdef __AVX2__
  // Every processor with AVX2 has this instruction, but its intrinsic needs a flag of its own.
  Vector<uint16_t, max(kCount, 8)> padded{};
  __builtin_memcpy(&padded, &halves, sizeof(halves));
  Vector<float, max(kCount, 4)> floats;
  asm("vcvtph2ps %1, %0" : "=x"(floats) : "x"(padded));
  return load<kCount>(reinterpret_cast<const float*>(&floats));
#else
  using Floats = Vector<float, kCount>;
  using Bits = Vector<int32_t, kCount>;
  const auto bits = __builtin_convertvector(halves, Bits);
  const Bits magnitude = bits & 0x7fff;
  const Bits normal = (magnitude << 13) + ((127 - 15) << 23);
  const auto subnormal =
      reinterpret_cast<Bits>(__builtin_convertvector(magnitude, Floats) * 0x1p-24F);
  const Bits finite = magnitude < 0x400 ? subnormal : normal;
  return reinterpret_cast<Floats>((magnitude < 0x7c00 ? finite : normal | 0x7f800000) |
                                  (bits & 0x8000) << 16);
#endif
}

// kCount adjacent values.
template <int kCount, class T>
SCENEOPS_INLINE Vector<OpMath<T>, kCount> load_opmath(const T* source) {
  if constexpr (std::is_same_v<T, Float16>) {
    return from_float16<kCount>(load<kCount>(reinterpret_cast<const uint16_t*>(source)));
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    const auto bits = __builtin_convertvector(
        load<kCount>(reinterpret_cast<const uint16_t*>(source)), Vector<uint32_t, kCount>);
    return reinterpret_cast<Vector<float, kCount>>(bits << 16);
  } else {
    return load<kCount>(source);
  }
}

template <class T>
SCENEOPS_INLINE OpMath<T> to_opmath(T value) {
  if constexpr (std::is_same_v<T, Float16>) {
    return from_float16<4>(Vector<uint16_t, 4>{static_cast<uint16_t>(value)})[0];
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return __builtin_bit_cast(float, uint32_t{static_cast<uint16_t>(value)} << 16);
  } else {
    return value;
  }
}

}  // namespace sceneops::simd
