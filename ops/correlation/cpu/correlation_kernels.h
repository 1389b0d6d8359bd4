// The inner loops of the CPU correlation, compiled once for each vector width.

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
struct CorrelationKernels {
  void (*correlate_row)(const RowCorrelation<T>&);
  void (*blend_row)(const RowBlend<T>&);
  T (*dot)(const T* a, const T* b, int64_t count);
  void (*add_scaled)(T* sums, T weight, const T* values, int64_t count);
};

template <SimdLevel kLevel, class T>
CorrelationKernels<T> correlation_kernels_for();

// The kernels for this processor; T is float or double.
template <class T>
CorrelationKernels<T> correlation_kernels() {
  return for_simd_level([](auto level) { return correlation_kernels_for<level.value, T>(); });
}

}  // namespace sceneops::correlation_ops
