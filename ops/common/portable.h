// Arithmetic for host and device code alike.

#pragma once

#include <type_traits>

// Always inlined, so that a copy compiled for one vector width never serves another's callers.
#ifdef __CUDACC__
#define SCENEOPS_INLINE __host__ __device__ __forceinline__
#else
#define SCENEOPS_INLINE inline __attribute__((always_inline))
#endif

// For a loop of at most 8 iterations, whose arrays should stay in registers.
#if defined(__CUDA_ARCH__)
#define SCENEOPS_UNROLL _Pragma("unroll")
#elif defined(__CUDACC__)
#define SCENEOPS_UNROLL
#else
#define SCENEOPS_UNROLL _Pragma("GCC unroll 8")
#endif

namespace sceneops {

// std::min and std::max cannot run on the device, and are not always inlined.

template <class Integer>
SCENEOPS_INLINE constexpr Integer min(Integer a, Integer b) {
  return a < b ? a : b;
}

template <class Integer>
SCENEOPS_INLINE constexpr Integer max(Integer a, Integer b) {
  return a < b ? b : a;
}

// The divisor is positive; the value may have either sign.
template <class Integer, class Divisor>
SCENEOPS_INLINE constexpr Integer floor_div(Integer value, Divisor divisor) {
  return (value < 0 ? value - divisor + 1 : value) / divisor;
}

template <class Integer, class Divisor>
SCENEOPS_INLINE constexpr Integer ceil_div(Integer value, Divisor divisor) {
  return (value > 0 ? value + divisor - 1 : value) / divisor;
}

template <class Integer, class Divisor>
SCENEOPS_INLINE constexpr Integer round_up(Integer value, Divisor multiple) {
  return ceil_div(value, multiple) * multiple;
}

// The least odd multiple of `unit` that holds `value`. As a stride, it visits every memory bank or
// cache set before it repeats one.
template <class Integer, class Divisor>
SCENEOPS_INLINE constexpr Integer round_up_to_odd(Integer value, Divisor unit) {
  return (ceil_div(value, unit) | 1) * unit;
}

// One comparison, since a size is never negative.
template <class Integer, class Size>
SCENEOPS_INLINE constexpr bool is_inside(Integer position, Size size) {
  using Unsigned = std::make_unsigned_t<std::common_type_t<Integer, Size>>;
  return static_cast<Unsigned>(position) < static_cast<Unsigned>(size);
}

// Never fused into the addition after it, so that both devices put a position in the same pixel.
template <class Real>
SCENEOPS_INLINE Real rounded_product(Real a, Real b) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(Real) == sizeof(float)) {
    return __fmul_rn(a, b);
  } else {
    return __dmul_rn(a, b);
  }
#else
  return a * b;  // The library is compiled with -ffp-contract=off.
#endif
}

// The positions from `begin` up to, but not including, `end`.
struct Span {
  int begin;
  int end;

  SCENEOPS_INLINE int size() const { return end - begin; }
};

}  // namespace sceneops
