// The CPU kernels' inner loops, which the *.simd.cpp files define once for each vector width. T is
// float or double.

#pragma once

#include <cstdint>

#include "ops/common/cpu/simd_level.h"

namespace sceneops::correlation_ops {

// Packed rows hold their channels `pitch` apart, padded so that loops need no tails: each channel
// to a multiple of kPackedColumns, and the channels to a multiple of kPackedChannels.
inline constexpr int kPackedColumns = 16;
inline constexpr int kPackedChannels = 8;

// output[v][x] = activation(sum over c of first[c][x] * second[c][x + v * step] / divisor)
template <class T>
struct RowCorrelation {
  const T* first;
  const T* second;
  int64_t pitch;
  int channels;
  int width;
  int shifts;
  int step;
  T divisor;
  T negative_slope;
  T* output;
  int64_t output_pitch;
};

// output[c][x] = sum over k of weights[k][x] * sources[k][c][x] / divisor
template <class T>
struct RowBlend {
  const T* weights;
  const T* const* sources;
  int64_t terms;
  int64_t pitch;
  int channels;
  int width;
  T divisor;
  T* output;
  int64_t output_pitch;
};

template <class T>
struct CorrelationLoops {
  void (*correlate_row)(const RowCorrelation<T>&);
  void (*blend_row)(const RowBlend<T>&);
  T (*dot)(const T* a, const T* b, int64_t count);
  void (*add_scaled)(T* sums, T weight, const T* values, int64_t count);
};

template <SimdLevel kLevel, class T>
CorrelationLoops<T> correlation_loops_for();

// The loops for this processor.
template <class T>
CorrelationLoops<T> correlation_loops() {
  return for_simd_level([](auto level) { return correlation_loops_for<level.value, T>(); });
}

// One value for each corner of a sample, in the order of Sample.
template <class T>
struct CornerValues {
  T values[4];
};

template <class T>
struct Taps {
  CornerValues<T> weights;
  int64_t offset;  // Of the first corner, in channel 0 of the image.
  int corners;     // Bit k: corner k is inside the image.
};

// A row of samples and a range of channels, over a dense NCHW or NHWC image.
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
struct WarpLoops {
  void (*sample_row)(const WarpRow<T>&, const T* image, T* row);
  void (*scatter_row)(const WarpRow<T>&, const T* row, T* image);
  // Adds, for each pixel and corner, the sum over channels of row times image.
  void (*add_corner_products)(const WarpRow<T>&, const T* row, const T* image,
                              CornerValues<T>* products);
};

template <SimdLevel kLevel, class T>
WarpLoops<T> warp_loops_for();

// The loops for this processor.
template <class T>
WarpLoops<T> warp_loops() {
  return for_simd_level([](auto level) { return warp_loops_for<level.value, T>(); });
}

}  // namespace sceneops::correlation_ops
