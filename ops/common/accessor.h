// What kernels know of a tensor, without a torch header: its dtype, and accessors to its elements.

#pragma once

#include <cstdint>
#include <stdexcept>
#include <type_traits>

#include "ops/common/portable.h"

namespace sceneops {

enum class Dtype : uint8_t { kFloat16, kBFloat16, kFloat32, kFloat64 };

constexpr bool is_half(Dtype dtype) {
  return dtype == Dtype::kFloat16 || dtype == Dtype::kBFloat16;
}

// A piece is the most that one load or store of a GPU's thread moves. It must be aligned to that.
constexpr int kPieceBytes = 16;

template <class T>
constexpr int kPieceValues = kPieceBytes / sizeof(T);

// The half types on the CPU, as bits. cpu/half.h converts them.
enum class Float16 : uint16_t {};
enum class BFloat16 : uint16_t {};

// The type in which values of T are multiplied and summed, as in at::opmath_type.
template <class T>
using OpMath = std::conditional_t<std::is_same_v<T, double>, double, float>;

// Each dispatch_ function returns run(T{}) for the type that its first argument names.

template <class Run>
auto dispatch_opmath(Dtype dtype, Run run) {
  if (is_half(dtype)) throw std::logic_error("a float32 or float64 kernel was given a half type");
  return dtype == Dtype::kFloat64 ? run(double{}) : run(float{});
}

template <class Run>
auto dispatch_float(int bytes, Run run) {
  return bytes == 8 ? run(double{}) : run(float{});
}

template <class Run>
auto dispatch_int(int bytes, Run run) {
  return bytes == 8 ? run(int64_t{}) : run(int32_t{});
}

// For kernels that only move floating-point values.
template <class Run>
auto dispatch_bits(int bytes, Run run) {
  return bytes == 8 ? run(uint64_t{}) : bytes == 4 ? run(uint32_t{}) : run(uint16_t{});
}

// A tensor with the axes N, C, H, W and any strides, in elements. `data` is null for an optional
// tensor that is absent.
struct Accessor {
  void* data = nullptr;
  int64_t image_stride = 0;
  int64_t channel_stride = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 0;

  template <class T>
  SCENEOPS_INLINE T* at(int64_t image, int64_t channel, int64_t row, int64_t column) const {
    return static_cast<T*>(data) + image * image_stride + channel * channel_stride +
           row * row_stride + column * column_stride;
  }
};

struct NchwSizes {
  int64_t images;
  int64_t channels;
  int64_t height;
  int64_t width;
};

// A contiguous tensor, as rows along its last axis.
struct Matrix {
  void* data;
  int64_t rows;
  int64_t columns;
  int element_bytes;

  SCENEOPS_INLINE int64_t row_bytes() const { return columns * element_bytes; }

  template <class T>
  SCENEOPS_INLINE T* row(int64_t index) const {
    return static_cast<T*>(data) + index * columns;
  }

  SCENEOPS_INLINE char* bytes_of(int64_t index) const {
    return static_cast<char*>(data) + index * row_bytes();
  }
};

}  // namespace sceneops
