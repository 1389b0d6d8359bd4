// Element types on the device, and vectorised loads and stores.

#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <type_traits>

#include "ops/common/accessor.h"

namespace sceneops {

// Each returns run(T{}) for the type that `dtype` names.

template <class Run>
auto dispatch_half(Dtype dtype, Run run) {
  return dtype == Dtype::kFloat16 ? run(__half{}) : run(__nv_bfloat16{});
}

template <class Run>
auto dispatch_dtype(Dtype dtype, Run run) {
  return is_half(dtype) ? dispatch_half(dtype, run) : dispatch_opmath(dtype, run);
}

template <class T, int kCount>
struct alignas(min<int>(sizeof(T) * kCount, kPieceBytes)) Vector {
  T values[kCount];

  __device__ __forceinline__ T& operator[](int index) { return values[index]; }
  __device__ __forceinline__ const T& operator[](int index) const { return values[index]; }
};

// Vectors of half types move as whole words, which the compiler would otherwise take apart.
template <class T, int kCount>
using Words = std::conditional_t<sizeof(T) == 2 && kCount % 2 == 0,
                                 Vector<uint32_t, (kCount + 1) / 2>, Vector<T, kCount>>;

// libcu++ has this only from CUDA 12.8 on.
template <class To, class From>
__device__ __forceinline__ To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

// Rounds two values to a half type at once; `low` goes to the low half of the word.
template <class T>
__device__ __forceinline__ uint32_t round_pair(float low, float high) {
  if constexpr (std::is_same_v<T, __half>) {
    return bit_cast<uint32_t>(__floats2half2_rn(low, high));
  } else {
    return bit_cast<uint32_t>(__floats2bfloat162_rn(low, high));
  }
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
__device__ __forceinline__ Vector<T, kCount> load_vector(const T* source) {
  return bit_cast<Vector<T, kCount>>(load_words<kCount>(source));
}

template <class T, int kCount, int kVectors>
__device__ __forceinline__ void load_vectors(const T* source,
                                             Vector<T, kCount> (&vectors)[kVectors]) {
#pragma unroll
  for (int i = 0; i < kVectors; ++i) vectors[i] = load_vector<kCount>(source + i * kCount);
}

template <class T, int kCount>
__device__ __forceinline__ void store_vector(T* target, const Vector<T, kCount>& vector) {
  store_words<kCount>(target, bit_cast<Words<T, kCount>>(vector));
}

// A step in bytes is one addition; one in elements makes the compiler shift it every time.
template <class T>
__device__ __forceinline__ T* advanced(T* pointer, int64_t bytes) {
  using Byte = std::conditional_t<std::is_const_v<T>, const char, char>;
  return reinterpret_cast<T*>(reinterpret_cast<Byte*>(pointer) + bytes);
}

// Calls run(flag) with the flag as a constant, which gives each case code of its own.
template <class Run>
__device__ __forceinline__ void dispatch_bool(bool flag, Run run) {
  flag ? run(std::true_type()) : run(std::false_type());
}

// The largest power of two, up to `most`, of neighbours along an axis that one access can move
// anywhere in the tensor.
template <class T>
int access_width(const Accessor& tensor, int64_t Accessor::*axis, int64_t size, int most) {
  if (tensor.*axis != 1) return 1;
  Accessor others = tensor;
  others.*axis = 0;
  const auto bits = static_cast<int64_t>(reinterpret_cast<uintptr_t>(tensor.data) / sizeof(T)) |
                    size | others.image_stride | others.channel_stride | others.row_stride |
                    others.column_stride | most;
  return static_cast<int>(bits & -bits);
}

// The most bytes, up to 16, that one access can move anywhere in these arrays of rows.
inline int access_bytes(int64_t row_bytes, std::initializer_list<const void*> arrays) {
  uintptr_t bits = row_bytes | kPieceBytes;
  for (const void* array : arrays) bits |= reinterpret_cast<uintptr_t>(array);
  return static_cast<int>(bits & -bits);
}

}  // namespace sceneops
