// Adjacent channels that a step moves at once, on either device.

#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "ops/common/accessor.h"

namespace sceneops {

// For channel counts that are multiples of this, in arrays that are aligned to a piece.
constexpr int kPackWidth = 8;

template <class T, int kWidth>
struct alignas(min<int>(sizeof(T) * kWidth, kPieceBytes)) Pack {
  // Half types are held in pairs. nvcc would otherwise take each load apart before the next starts.
  using Word = std::conditional_t<sizeof(T) == 2 && kWidth % 2 == 0, uint32_t, T>;

  Word values[sizeof(T) * kWidth / sizeof(Word)];

  SCENEOPS_INLINE static Pack rounded(const OpMath<T> (&reals)[kWidth]) {
    T elements[kWidth];
    SCENEOPS_UNROLL
    for (int i = 0; i < kWidth; ++i) elements[i] = static_cast<T>(reals[i]);
    Pack pack;
    memcpy(pack.values, elements, sizeof(elements));
    return pack;
  }

  SCENEOPS_INLINE static Pack& at(void* array, int64_t offset) {
    return *reinterpret_cast<Pack*>(static_cast<T*>(array) + offset);
  }

  SCENEOPS_INLINE OpMath<T> operator[](int i) const {
    T element;
    memcpy(&element, reinterpret_cast<const char*>(values) + i * sizeof(T), sizeof(T));
    return static_cast<OpMath<T>>(element);
  }
};

}  // namespace sceneops
