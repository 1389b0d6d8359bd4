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

// One batch, with its channels in the result's order. It is uint8, or has the result's opmath type.
struct Batch {
  Accessor pixels;
  bool has_bytes = false;

  template <class Real>
  SCENEOPS_INLINE Real read(int64_t image, int color, int64_t y, int64_t x) const {
    if (has_bytes) return static_cast<Real>(*pixels.at<const uint8_t>(image, color, y, x)) / 255;
    return *pixels.at<const Real>(image, color, y, x);
  }
};

struct PrepareParams {
  Dtype dtype;                 // Of the result. On the CPU it is an opmath type.
  Batch batches[kMaxBatches];  // The second may be absent.
  int64_t images;              // In each batch.
  Extent source;
  Extent resized;
  Extent padded;
  double mean[kColors];
  double scale[kColors];
  int64_t channels;
  void* result;    // Dense and NHWC.
  bool* in_range;  // All true at first.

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
    Real colors[kMaxBatches][kColors] = {};
    bool passes = true;
    SCENEOPS_UNROLL
    for (int i = 0; i < kMaxBatches; ++i) {
      if (batches[i].pixels.data == nullptr) continue;
      SCENEOPS_UNROLL
      for (int color = 0; color < kColors; ++color) {
        const auto read = [&](int64_t row, int64_t column) {
          return batches[i].template read<Real>(image, color, row, column);
        };
        Real value = source.holds(y, x) ? read(y, x) : 0;
        passes &= std::fabs(value - Real{0.5}) <= Real{kReach};
        if (!resized.holds(y, x)) continue;
        if (source.height != resized.height || source.width != resized.width) {
          value = interpolate(taps_of<Real>(y, source.height, resized.height),
                              taps_of<Real>(x, source.width, resized.width), read);
        }
        colors[i][color] =
            (value - static_cast<Real>(mean[color])) * static_cast<Real>(scale[color]);
      }
    }
    if (!passes) Store::clear(in_range + image);
    SCENEOPS_UNROLL
    for (int i = 0; i < kMaxBatches; ++i) {
      if (batches[i].pixels.data == nullptr || !padded.holds(y, x)) continue;
      const int64_t pixel = ((i * images + image) * padded.height + y) * padded.width + x;
      Store::write(static_cast<T*>(result) + pixel * channels, colors[i], channels);
    }
  }
};

void prepare(Cpu cpu, const PrepareParams& params);
void prepare(const Gpu& gpu, const PrepareParams& params);

}  // namespace sceneops::image_ops
