// RoIAlign with the maximum of a bin's samples in place of their mean: what CPU and CUDA share.

#pragma once

#include "ops/roi_align/kernels.h"

namespace sceneops::roi_align_ops {

// A sample along one axis.
template <class T>
struct AxisSample {
  int pixel;   // The one at or before it; -1 outside the map.
  T fraction;  // The weight of the next pixel, which exists unless this is 0.
};

// A bin's samples along one axis, from the roi's first corner on.
template <class T>
struct BinSamples {
  Axis<T> axis;
  int bin;
  int size;

  SCENEOPS_INLINE AxisSample<T> at(int sample) const {
    const T place = position(sample);
    if (!(place >= -1 && place <= static_cast<T>(size))) return {-1, 0};
    const int pixel = pixel_before(place, size);
    return {pixel, place > 0 && pixel < size - 1 ? place - static_cast<T>(pixel) : 0};
  }

  // The next sample that could be the maximum. Between two pixels the map is linear, so of many
  // samples there only the first and the last can be, and time follows the pixels under the bin.
  SCENEOPS_INLINE int after(int sample) const {
    constexpr int kFew = 16;
    if (axis.samples <= kFew) return sample + 1;
    const int own = interval(sample);
    int last = sample;
    for (int end = axis.samples; end - last > 1;) {
      const int middle = last + (end - last) / 2;
      if (interval(middle) == own) {
        last = middle;
      } else {
        end = middle;
      }
    }
    return max(last, sample + 1);
  }

 private:
  SCENEOPS_INLINE T position(int sample) const {
    return axis.position(bin, axis.bin_size < 0 ? axis.samples - 1 - sample : sample);
  }

  // Numbers the intervals on which the map is linear, the two outside it included.
  SCENEOPS_INLINE int interval(int sample) const {
    const T place = position(sample);
    if (place < 0) return place < -1 ? -2 : -1;
    return place <= static_cast<T>(size) ? pixel_before(place, size) : size;
  }
};

template <class T>
struct MaxPooler : MaxParams {
  // Pools one bin in `count` channels from `channel` on, at most kChannels.
  template <int kChannels>
  SCENEOPS_INLINE void pool(int64_t index, int64_t channel, int count, int bin) const {
    const Roi<T> roi = read_roi(pooling, static_cast<const T*>(rois), index);
    const BinSamples<T> rows{roi.rows, bin / pooling.pooled_width, pooling.height};
    const BinSamples<T> columns{roi.columns, bin % pooling.pooled_width, pooling.width};
    Sample best[kChannels];
    for (Sample& sample : best) sample = {0, {-1, 0}, {-1, 0}};
    bool is_first = true;
    for (int i = 0; i < rows.axis.samples; i = rows.after(i)) {
      const AxisSample<T> y = rows.at(i);
      for (int j = 0; j < columns.axis.samples; j = columns.after(j)) {
        const AxisSample<T> x = columns.at(j);
        for (int c = 0; c < count; ++c) {
          const T value = interpolate(roi.image, channel + c, y, x);
          // A NaN stays only if every sample is one.
          if (is_first || value > best[c].value || best[c].value != best[c].value) {
            best[c] = {value, y, x};
          }
        }
        is_first = false;
      }
    }
    for (int c = 0; c < count; ++c) {
      write((index * pooling.channels + channel + c) * pooling.bins() + bin,
            roi.image * pooling.channels + channel + c, best[c]);
    }
  }

 private:
  struct Sample {
    T value;
    AxisSample<T> y;
    AxisSample<T> x;
  };

  // A pixel without weight is not read, so it may be infinite or beyond the border.
  SCENEOPS_INLINE T interpolate(int64_t image, int64_t channel, AxisSample<T> y,
                                AxisSample<T> x) const {
    if (y.pixel < 0 || x.pixel < 0) return 0;
    const T* const corner = input.at<const T>(image, channel, y.pixel, x.pixel);
    const T up = 1 - y.fraction;
    const T left = 1 - x.fraction;
    T sum = rounded_product(up * left, *corner);
    if (x.fraction != 0) sum += rounded_product(up * x.fraction, corner[input.column_stride]);
    if (y.fraction == 0) return sum;
    const T* const below = corner + input.row_stride;
    sum += rounded_product(y.fraction * left, *below);
    if (x.fraction != 0)
      sum += rounded_product(y.fraction * x.fraction, below[input.column_stride]);
    return sum;
  }

  SCENEOPS_INLINE void write(int64_t place, int64_t plane, const Sample& sample) const {
    const bool is_on_map = sample.y.pixel >= 0 && sample.x.pixel >= 0;
    static_cast<T*>(output)[place] = sample.value;
    pixels[place] =
        is_on_map ? (plane * pooling.height + sample.y.pixel) * pooling.width + sample.x.pixel : -1;
    static_cast<T*>(fractions)[2 * place] = is_on_map ? sample.y.fraction : 0;
    static_cast<T*>(fractions)[2 * place + 1] = is_on_map ? sample.x.fraction : 0;
  }
};

}  // namespace sceneops::roi_align_ops
