// Which pixels a bin reads, and with what weights: the arithmetic that CPU and CUDA share.
//
// Sampling is separable. Along one axis, a bin's samples merge into one tap for each pixel that
// they touch, and the bin is the sum of pixel * row weight * column weight over pairs of taps.

#pragma once

#include <cstdint>

#include "ops/common/portable.h"

namespace sceneops::roi_align_ops {

constexpr int kRoiValues = 5;
// Bounds the width, and the rows of all images together.
constexpr int kMaxMapSide = 1 << 30;
constexpr int kMaxPooledSide = 1 << 15;
constexpr int kMaxSamplingRatio = 1 << 15;
// A bin that needs more along one axis counts as empty: each sample would weigh under 1e-9.
constexpr int kMaxAdaptiveSamples = 1 << 30;

// One call's sizes and options, after its check.
struct Pooling {
  int64_t images;
  int64_t channels;
  int height;
  int width;
  int64_t rois;
  int pooled_height;
  int pooled_width;
  double spatial_scale;
  int sampling_ratio;  // 0: as many as the bin has pixels.
  bool aligned;

  SCENEOPS_INLINE int bins() const { return pooled_height * pooled_width; }
  SCENEOPS_INLINE int64_t pixels() const { return int64_t{height} * width; }
};

// A roi along one axis, in pixels. T is float or double.
template <class T>
struct Axis {
  T start;
  T bin_size;   // Negative if the roi is inverted.
  int samples;  // In each bin; 0 if the roi contributes nothing.

  // Never falls as `sample` rises, also after rounding.
  SCENEOPS_INLINE T position(int bin, int sample) const {
    const int step = bin_size < 0 ? samples - 1 - sample : sample;
    return start + rounded_product(static_cast<T>(bin), bin_size) +
           (static_cast<T>(step) + T{0.5}) * bin_size / static_cast<T>(samples);
  }
};

template <class T>
SCENEOPS_INLINE Axis<T> make_axis(const Pooling& pooling, T from, T to, int bins) {
  const auto scale = static_cast<T>(pooling.spatial_scale);
  const T shift = pooling.aligned ? T{0.5} : T{0};
  const T start = rounded_product(from, scale) - shift;
  T length = rounded_product(to, scale) - shift - start;
  if (!(length * 0 == 0)) return {};  // A corner is NaN or infinite.
  if (!pooling.aligned && length < 1) length = 1;

  const T bin_size = length / static_cast<T>(bins);
  if (pooling.sampling_ratio > 0) return {start, bin_size, pooling.sampling_ratio};
  if (bin_size <= 0 || bin_size > static_cast<T>(kMaxAdaptiveSamples)) return {};
  const auto whole = static_cast<int>(bin_size);
  return {start, bin_size, static_cast<T>(whole) < bin_size ? whole + 1 : whole};
}

template <class T>
struct Roi {
  int64_t image;
  Axis<T> rows;
  Axis<T> columns;
};

// A roi of no image has no samples.
template <class T>
SCENEOPS_INLINE Roi<T> read_roi(const Pooling& pooling, const T* rois, int64_t index) {
  const T* values = rois + index * kRoiValues;
  const T image = values[0];
  const Axis<T> rows = make_axis(pooling, values[2], values[4], pooling.pooled_height);
  const Axis<T> columns = make_axis(pooling, values[1], values[3], pooling.pooled_width);
  // The first two tests make the conversion defined.
  if (image > -1 && image < T{0x1p62} && static_cast<int64_t>(image) < pooling.images) {
    return {static_cast<int64_t>(image), rows, columns};
  }
  return {};
}

// The pixel at or before a position of at most `size`.
template <class T>
SCENEOPS_INLINE int pixel_before(T position, int size) {
  return min(static_cast<int>(max(position, T{0})), size - 1);
}

// A span that holds every tap of the axis's bins, on a map of `size` pixels.
template <class T>
SCENEOPS_INLINE Span reach(const Axis<T>& axis, int bins, int size) {
  if (axis.samples == 0) return {};
  const bool inverted = axis.bin_size < 0;
  const T lowest = axis.position(inverted ? bins - 1 : 0, 0);
  const T highest = axis.position(inverted ? 0 : bins - 1, axis.samples - 1);
  const auto limit = static_cast<T>(size);
  if (highest < -1 || lowest > limit) return {};
  return {pixel_before(lowest, size), min(pixel_before(min(highest, limit), size) + 2, size)};
}

// A span that holds every bin with a tap within `window`.
template <class T>
SCENEOPS_INLINE Span bins_reaching(Axis<T> axis, int bins, Span window) {
  const bool inverted = axis.bin_size < 0;
  // How many bins, taken in order of position, have that sample at a position that passes.
  const auto count_while = [&](int sample, auto passes) {
    int count = 0;
    for (int last = bins; count < last;) {
      const int middle = (count + last) / 2;
      if (passes(axis.position(inverted ? bins - 1 - middle : middle, sample))) {
        count = middle + 1;
      } else {
        last = middle;
      }
    }
    return count;
  };
  const auto lowest = static_cast<T>(window.begin - 1);
  const auto highest = static_cast<T>(window.end);
  const int begin = count_while(axis.samples - 1, [&](T position) { return position < lowest; });
  const int end = count_while(0, [&](T position) { return position <= highest; });
  return inverted ? Span{bins - end, bins - begin} : Span{begin, end};
}

// Skips the samples before `lowest`, all but a few, without visiting them.
template <class T>
SCENEOPS_INLINE int first_sample_near(const Axis<T>& axis, int bin, T lowest) {
  constexpr int kFew = 4;
  int first = 0;
  for (int last = axis.samples; last - first > kFew;) {
    const int middle = first + (last - first) / 2;
    if (axis.position(bin, middle) < lowest) {
      first = middle + 1;
    } else {
      last = middle;
    }
  }
  return first;
}

// Calls visit(pixel, weight) for the bin's taps within `window`, a part of a map of `size` pixels.
// Pixels rise, and no weight is zero. A tap's weight does not depend on the window.
template <class T, class Visit>
SCENEOPS_INLINE void for_each_tap(const Axis<T>& axis, int bin, int size, Span window,
                                  Visit visit) {
  if (axis.samples == 0) return;
  const T share = 1 / static_cast<T>(axis.samples);
  const auto emit = [&](int pixel, T weight) {
    if (weight != 0 && is_inside(pixel - window.begin, window.size())) visit(pixel, weight * share);
  };

  const auto lowest = static_cast<T>(window.begin - 1);
  const auto highest = static_cast<T>(window.end);
  int pixel = 0;  // It and the next one are still collecting weight.
  T weight = 0;
  T next_weight = 0;
  for (int sample = first_sample_near(axis, bin, lowest); sample < axis.samples; ++sample) {
    const T position = axis.position(bin, sample);
    if (!(position <= highest)) break;
    if (position < lowest) continue;
    const int before = pixel_before(position, size);
    if (before != pixel) {
      emit(pixel, weight);
      const bool adjacent = before == pixel + 1;
      if (!adjacent) emit(pixel + 1, next_weight);
      weight = adjacent ? next_weight : 0;
      next_weight = 0;
      pixel = before;
    }
    const T fraction = position > 0 && pixel < size - 1 ? position - static_cast<T>(pixel) : 0;
    weight += 1 - fraction;
    next_weight += fraction;
  }
  emit(pixel, weight);
  emit(pixel + 1, next_weight);
}

}  // namespace sceneops::roi_align_ops
