// What kernels know of a tensor, without a torch header.

#pragma once

#include <cstdint>

#include "ops/common/portable.h"

namespace sceneops {

enum class Scalar : uint8_t { kFloat16, kBFloat16, kFloat32, kFloat64 };

constexpr bool is_half(Scalar scalar) {
  return scalar == Scalar::kFloat16 || scalar == Scalar::kBFloat16;
}

// Returns run(T{}) for float32 or float64, whichever has that size.
template <class Run>
auto with_real(int bytes, Run run) {
  return bytes == 8 ? run(double{}) : run(float{});
}

// A (N, C, H, W) tensor with strides in elements. `data` is null for one that is left out.
struct Maps {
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

struct MapSizes {
  int64_t images;
  int64_t channels;
  int64_t height;
  int64_t width;
};

}  // namespace sceneops
