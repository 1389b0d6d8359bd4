// The inner loops of the CPU kernels, compiled once for each vector width.

#pragma once

#include <cstdint>

#include "ops/common/accessor.h"
#include "ops/common/cpu/simd_level.h"
#include "ops/roi_align/sampling.h"

namespace sceneops::roi_align_ops {

// A block is the channels of one pixel or bin that fill a cache line.
constexpr int kBlockBytes = 64;

template <class T>
constexpr int kBlockChannels = kBlockBytes / sizeof(T);

template <class T>
struct Tap {
  int pixel;
  T weight;
};

// Bin row i has the taps from row_starts[i] up to row_starts[i + 1]; columns alike.
template <class T>
struct RoiTaps {
  const Tap<T>* taps;
  const int64_t* row_starts;
  const int64_t* column_starts;
  int pooled_height;
  int pooled_width;
};

// Some channels of one image, of which `data` holds the pixels from (top, left) on.
template <class T>
struct Planes {
  T* data;
  int64_t channel_stride;
  int64_t row_stride;
  int64_t column_stride;
  int top = 0;
  int left = 0;
};

// The _block loops take one block of adjacent channels, and their bins are (bins, block). The
// _planes loops take any channels and strides, and their bins are (channels, bins). The spread_
// loops add to the pixels within `rows` only.
template <class Pixel, class T = OpMath<Pixel>>
struct Loops {
  void (*pool_block)(const RoiTaps<T>&, const Planes<const Pixel>&, T* bins);
  void (*pool_planes)(const RoiTaps<T>&, const Planes<const Pixel>&, int64_t channels, T* bins);
  void (*spread_block)(const RoiTaps<T>&, const T* bins, Span rows, const Planes<T>&);
  void (*spread_planes)(const RoiTaps<T>&, const T* bins, int64_t channels, Span rows,
                        const Planes<T>&);
  // target[j * target_stride + i] = source[i * source_stride + j * source_step]
  void (*transpose)(const Pixel* source, int64_t source_stride, int64_t source_step, int rows,
                    int columns, T* target, int64_t target_stride);
};

template <SimdLevel kLevel, class Pixel>
Loops<Pixel> loops_for();

// The loops for this processor.
template <class Pixel>
Loops<Pixel> loops() {
  return for_simd_level([](auto level) { return loops_for<level.value, Pixel>(); });
}

}  // namespace sceneops::roi_align_ops
