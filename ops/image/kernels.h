// The family's kernel entry points. Arguments have been checked, and no tensor is empty.

#pragma once

#include <cmath>
#include <cstdint>

#include "ops/common/accessor.h"
#include "ops/common/device.h"
#include "ops/common/resize.h"

namespace sceneops::image_ops {

// How far from 0.5 a value may lie: enough for the ringing of bicubic or Lanczos resampling, but
// not for images scaled to -1..1.
constexpr double kReach = 1.25;
constexpr int kColors = 3;
constexpr int kMaxBatches = 2;

struct Extent {
  int64_t height;
  int64_t width;

  SCENEOPS_INLINE bool holds(int64_t y, int64_t x) const { return y < height && x < width; }
};

template <class Real>
struct Colors {
  Real values[kColors];
};

// One batch, with its channels in the result's order. It is uint8, or has the result's opmath type.
struct Batch {
  Accessor pixels;
  bool has_bytes = false;

  template <class Real>
  SCENEOPS_INLINE Colors<Real> read(int64_t image, int64_t y, int64_t x) const {
    const auto colors_at = [&](const auto* pixel) {
      const int64_t stride = pixels.channel_stride;
      return Colors<Real>{{Real(pixel[0]), Real(pixel[stride]), Real(pixel[2 * stride])}};
    };
    if (!has_bytes) return colors_at(pixels.at<const Real>(image, 0, y, x));
    const auto [bytes] = colors_at(pixels.at<const uint8_t>(image, 0, y, x));
    return {{bytes[0] / 255, bytes[1] / 255, bytes[2] / 255}};
  }

  template <class Real>
  SCENEOPS_INLINE Colors<Real> blend(int64_t image, const Taps<Real>& rows,
                                     const Taps<Real>& columns) const {
    Colors<Real> corners[4];
    SCENEOPS_UNROLL
    for (int k = 0; k < 4; ++k) {
      corners[k] = read<Real>(image, k / 2 != 0 ? rows.high : rows.low,
                              k % 2 != 0 ? columns.high : columns.low);
    }
    Colors<Real> colors;
    SCENEOPS_UNROLL
    for (int i = 0; i < kColors; ++i) {
      colors.values[i] = rows.blend(columns.blend(corners[0].values[i], corners[1].values[i]),
                                    columns.blend(corners[2].values[i], corners[3].values[i]));
    }
    return colors;
  }
};

struct PrepareParams {
  Dtype dtype;                 // Of the result. On the CPU it is an opmath type.
  Batch batches[kMaxBatches];  // The second may be absent.
  int64_t images;              // In each batch.
  Extent source;
  Extent resized;
  Extent padded;
  bool repeats_edge;  // All round a centred image, in place of zeros after it.
  double mean[kColors];
  double scale[kColors];
  int64_t channels;
  void* result;    // Dense and NHWC.
  bool* in_range;  // All true at first.
  ResizedAxis rows{source.height, resized.height};
  ResizedAxis columns{source.width, resized.width};

  // Shrinking skips source pixels that must still be checked, so the items cover both images.
  SCENEOPS_INLINE Extent covered() const {
    return {max(source.height, padded.height), max(source.width, padded.width)};
  }
  int64_t items() const { return images * covered().height * covered().width; }
};

// Checks one pixel of each batch, and writes one. Store writes a pixel's colors and its padding.
template <class T, class Store>
struct PreparePixel : PrepareParams {
  using Real = OpMath<T>;

  SCENEOPS_INLINE void operator()(int64_t item) const {
    const int64_t x = item % covered().width;
    const int64_t y = item / covered().width % covered().height;
    const int64_t image = item / covered().width / covered().height;
    const bool is_resized = source.height != resized.height || source.width != resized.width;
    const auto unpadded = [&](int64_t position, int64_t size, int64_t padded_size) {
      if (!repeats_edge) return position;
      return min(max<int64_t>(position - (padded_size - size) / 2, 0), size - 1);
    };
    const int64_t row = unpadded(y, resized.height, padded.height);
    const int64_t column = unpadded(x, resized.width, padded.width);
    SCENEOPS_UNROLL
    for (int i = 0; i < kMaxBatches; ++i) {
      const Batch& batch = batches[i];
      if (batch.pixels.data == nullptr) break;
      const auto own = source.holds(y, x) ? batch.template read<Real>(image, y, x) : Colors<Real>{};
      Colors<Real> colors = own;
      if (is_resized && resized.holds(row, column)) {
        colors = batch.blend(image, rows.taps_of<Real>(row), columns.taps_of<Real>(column));
      } else if (row != y || column != x) {
        colors = batch.template read<Real>(image, row, column);
      }
      bool passes = true;
      SCENEOPS_UNROLL
      for (int k = 0; k < kColors; ++k) {
        passes &= std::fabs(own.values[k] - Real{0.5}) <= Real{kReach};
        const Real value = (colors.values[k] - Real(mean[k])) * Real(scale[k]);
        colors.values[k] = resized.holds(row, column) ? value : 0;
      }
      if (!passes) Store::clear(in_range + image);
      if (padded.holds(y, x)) {
        const int64_t pixel = ((i * images + image) * padded.height + y) * padded.width + x;
        Store::write(static_cast<T*>(result) + pixel * channels, colors.values, channels);
      }
    }
  }
};

void prepare(Cpu cpu, const PrepareParams& params);
void prepare(const Gpu& gpu, const PrepareParams& params);

}  // namespace sceneops::image_ops
