// The inner loops of the CPU warp, compiled once for each vector width.

#pragma once

#include <cstdint>

#include "ops/common/cpu/simd_level.h"

namespace sceneops::correlation_ops {

// One value for each corner of a sample, in the order of Sample.
template <class T>
struct CornerValues {
  T values[4];
};

template <class T>
struct Taps {
  CornerValues<T> weights;
  int64_t offset;  // Of the first corner, in channel 0 of the image.
  int corners;     // Bit k: corner k counts.
};

// A row of samples and a range of channels, over a packed image: one of its strides is 1.
template <class T>
struct WarpRow {
  const Taps<T>* taps;
  int64_t width;
  int64_t first_channel;
  int64_t end_channel;
  int64_t channel_stride;
  int64_t column_stride;
};

// `image` points at the first element of an image, and `row` at the first of the samples' own row.
template <class T>
struct WarpKernels {
  void (*sample_row)(const WarpRow<T>&, const T* image, T* row);
  void (*scatter_row)(const WarpRow<T>&, const T* row, T* image);
  // Adds, for each pixel and corner, the sum over channels of row times image.
  void (*add_corner_products)(const WarpRow<T>&, const T* row, const T* image,
                              CornerValues<T>* products);
};

template <SimdLevel kLevel, class T>
WarpKernels<T> warp_kernels_for();

// The kernels for this processor; T is float or double.
template <class T>
WarpKernels<T> warp_kernels() {
  return for_simd_level([](auto level) { return warp_kernels_for<level.value, T>(); });
}

}  // namespace sceneops::correlation_ops
