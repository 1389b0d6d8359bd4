// Element types on the device, and several of them in one memory access.

#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "ops/common/maps.h"

namespace sceneops {

// The type in which values of T are multiplied and summed.
template <class T>
using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

// Each returns run(T{}) for the type that `scalar` names.
template <class Run>
auto with_wide_type(Scalar scalar, Run run) {
  return scalar == Scalar::kFloat64 ? run(double{}) : run(float{});
}

template <class Run>
auto with_half_type(Scalar scalar, Run run) {
  return scalar == Scalar::kFloat16 ? run(__half{}) : run(__nv_bfloat16{});
}

template <class Run>
auto with_type(Scalar scalar, Run run) {
  return is_half(scalar) ? with_half_type(scalar, run) : with_wide_type(scalar, run);
}

constexpr int kMaxAccessBytes = 16;

template <class T, int kCount>
struct alignas(lesser<int>(sizeof(T) * kCount, kMaxAccessBytes)) Pack {
  T values[kCount];

  __device__ __forceinline__ T& operator[](int index) { return values[index]; }
  __device__ __forceinline__ const T& operator[](int index) const { return values[index]; }
};

// Packs of half types move as whole words, which the compiler would otherwise take apart.
template <class T, int kCount>
using Words = std::conditional_t<sizeof(T) == 2 && kCount % 2 == 0,
                                 Pack<uint32_t, (kCount + 1) / 2>, Pack<T, kCount>>;

template <class To, class From>
__device__ __forceinline__ To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

template <int kCount, class T>
__device__ __forceinline__ Words<T, kCount> load_words(const T* source) {
  return *reinterpret_cast<const Words<T, kCount>*>(source);
}

template <int kCount, class T>
__device__ __forceinline__ void store_words(T* target, const Words<T, kCount>& words) {
  *reinterpret_cast<Words<T, kCount>*>(target) = words;
}

template <int kCount, class T>
__device__ __forceinline__ Pack<T, kCount> load_pack(const T* source) {
  return bit_cast<Pack<T, kCount>>(load_words<kCount>(source));
}

template <class T, int kCount, int kPacks>
__device__ __forceinline__ void load_packs(const T* source, Pack<T, kCount> (&packs)[kPacks]) {
#pragma unroll
  for (int i = 0; i < kPacks; ++i) packs[i] = load_pack<kCount>(source + i * kCount);
}

template <class T, int kCount>
__device__ __forceinline__ void store_pack(T* target, const Pack<T, kCount>& pack) {
  store_words<kCount>(target, bit_cast<Words<T, kCount>>(pack));
}

// A step in bytes is one addition; one in elements makes the compiler shift it every time.
template <class T>
__device__ __forceinline__ T* advanced(T* pointer, int64_t bytes) {
  using Byte = std::conditional_t<std::is_const_v<T>, const char, char>;
  return reinterpret_cast<T*>(reinterpret_cast<Byte*>(pointer) + bytes);
}

// Calls run(flag) with the flag as a constant, which gives each case code of its own.
template <class Run>
__device__ __forceinline__ void with_constant(bool flag, Run run) {
  flag ? run(std::true_type()) : run(std::false_type());
}

// The largest power of two, up to `most`, of neighbours along an axis that one access can move
// anywhere in the tensor.
template <class T>
int access_width(const Maps& maps, int64_t Maps::*axis, int64_t size, int most) {
  if (maps.*axis != 1) return 1;
  Maps others = maps;
  others.*axis = 0;
  const auto bits = static_cast<int64_t>(reinterpret_cast<uintptr_t>(maps.data) / sizeof(T)) |
                    size | others.image_stride | others.channel_stride | others.row_stride |
                    others.column_stride | most;
  return static_cast<int>(bits & -bits);
}

}  // namespace sceneops
