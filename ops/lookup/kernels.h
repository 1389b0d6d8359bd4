// The kernels of the lookup. All arrays are contiguous, and none is empty unless it says so.
// On a GPU, a pixel's features fill whole pieces, and are aligned to one.

#pragma once

#include "ops/common/accessor.h"
#include "ops/common/device.h"
#include "ops/lookup/window.h"

namespace sceneops::lookup_ops {

enum class Slope : uint8_t { kNone, kByX, kByY };

struct Lookup {
  Dtype dtype;
  int64_t images;
  int height;
  int width;
  Levels levels;
  int radius;
  // In the opmath type, with any strides. With `is_flow`, they are relative to each pixel.
  Accessor coords;
  bool is_flow;
  Slope slope;  // Makes the result its own derivative by one coordinate.

  // Either the scores, (images, height, width, places),
  const void* pyramid;
  // or channels-last features. On the CPU, these have an opmath type.
  const void* first;
  const void* features;
  int channels;  // May be 0.
  double scale;

  SCENEOPS_INLINE int64_t pixels() const { return images * height * width; }
  SCENEOPS_INLINE int columns() const { return 2 * radius + 1; }
  SCENEOPS_INLINE int rows() const { return levels.is_stereo ? 1 : columns(); }
  SCENEOPS_INLINE int score_columns() const { return columns() + 1; }
  SCENEOPS_INLINE int score_rows() const { return levels.is_stereo ? 1 : rows() + 1; }
  SCENEOPS_INLINE int window_scores() const { return score_rows() * score_columns(); }
  SCENEOPS_INLINE int result_channels() const { return levels.count * columns() * rows(); }

  // The row of `features` at which a pixel's pyramid starts.
  SCENEOPS_INLINE int64_t first_feature(int64_t image, int row) const {
    return (levels.is_stereo ? image * height + row : image) * levels.places;
  }

  template <class Real>
  SCENEOPS_INLINE Window<Real> window(int64_t image, int row, int column, int level) const {
    const auto axis = [&](int channel, int own, int size, Slope its_slope) {
      const Real given = *coords.at<const Real>(image, channel, row, column);
      return Axis<Real>::at(is_flow ? given + static_cast<Real>(own) : given, level, size, radius,
                            slope == its_slope);
    };
    const Axis<Real> x = axis(0, column, levels[level].width, Slope::kByX);
    if (levels.is_stereo) return {x, {0, 1, 0}};
    return {x, axis(1, row, levels[level].height, Slope::kByY)};
  }
};

struct LookupParams : Lookup {
  // NCHW, or else NHWC with `padded_channels`, of which the last are set to zero. On the CPU it has
  // the opmath type.
  void* result;
  int padded_channels;
};

void look_up(Cpu cpu, const LookupParams& params);
void look_up(const Gpu& gpu, const LookupParams& params);

// Hands the result's gradient back to the scores of each window.
struct SpreadParams : Lookup {
  const void* grad;  // NHWC.
  // Either a pyramid that is all zero at first,
  void* grad_pyramid;
  // or (pixels, levels, score rows, score columns) in the opmath type, times `scale`.
  void* grad_scores;
  int64_t* targets;  // Like those: each score's row of `features`, or -1. May be null.
};

// Takes a column of one window's scores.
template <class T>
struct SpreadColumn : SpreadParams {
  using Real = OpMath<T>;

  SCENEOPS_INLINE int64_t items() const { return pixels() * levels.count * score_columns(); }

  SCENEOPS_INLINE void operator()(int64_t item) const {
    const int64_t window_index = item / score_columns();
    const auto i = static_cast<int>(item % score_columns());
    const int64_t pixel = window_index / levels.count;
    const auto level = static_cast<int>(window_index % levels.count);
    const int64_t image = pixel / width / height;
    const auto row = static_cast<int>(pixel / width % height);
    const auto [x, y] = window<Real>(image, row, static_cast<int>(pixel % width), level);
    const T* const grads = static_cast<const T*>(grad) + (window_index * columns() + i) * rows();
    Real above = 0;
    for (int j = 0; j < score_rows(); ++j) {
      Real own = 0;
      if (j < rows() && i < columns()) own += x.low * static_cast<Real>(grads[j]);
      if (j < rows() && i > 0) own += x.high * static_cast<Real>(grads[j - rows()]);
      const Real sum = y.low * own + y.high * above;
      above = own;
      const int place = levels[level].place(y.first + j, x.first + i);
      if (grad_scores == nullptr) {
        if (place >= 0) static_cast<T*>(grad_pyramid)[pixel * levels.places + place] = T(sum);
        continue;
      }
      const int64_t index = (window_index * score_rows() + j) * score_columns() + i;
      static_cast<Real*>(grad_scores)[index] = sum * static_cast<Real>(scale);
      if (targets != nullptr) targets[index] = place < 0 ? -1 : first_feature(image, row) + place;
    }
  }
};

void spread(Cpu cpu, const SpreadParams& params);
void spread(const Gpu& gpu, const SpreadParams& params);

// All in an opmath type. Either gradient may be null.
struct FeatureGradients : Lookup {
  const void* grad_scores;
  void* grad_first;
  void* grad_features;  // All zero at first. A GPU adds to it with atomics.
};

void feature_gradients(Cpu cpu, const FeatureGradients& params);
void feature_gradients(const Gpu& gpu, const FeatureGradients& params);

// A float32 is the sum of three bfloat16, and six of the nine products of two such sums reach its
// precision. So one product on tensor cores, over six times the channels, gives float32 scores.
constexpr int kSplitTerms = 6;

struct SplitParams {
  const float* values;  // (rows, channels)
  int64_t rows;
  int64_t channels;
  int64_t padded_channels;
  float scale;
  bool is_left;  // Which factor of the product.
  void* terms;   // (rows, kSplitTerms, padded_channels)
};

// Whether that is quicker than a product in float32.
bool gains_from_split(const Gpu& gpu);
void split(const Gpu& gpu, const SplitParams& params);

// Rows of channels. A stereo pyramid is one of `pyramids` for each row of each image.
struct PoolParams {
  Dtype dtype;
  Levels levels;
  int64_t pyramids;
  int64_t channels;
  void* features;  // (pyramids, places, channels)
  void* grad_map;  // (pyramids, height * width, channels), and `features` is then a gradient.
};

// Fills a place after level 0 from the pixels of level 0, so that each mean is rounded once.
template <class T>
struct PoolPlace : PoolParams {
  SCENEOPS_INLINE int64_t coarse_places() const { return levels.places - levels.starts[1]; }
  SCENEOPS_INLINE int64_t items() const { return pyramids * coarse_places(); }

  SCENEOPS_INLINE void operator()(int64_t item, int64_t begin, int64_t end) const {
    T* const pyramid =
        static_cast<T*>(features) + item / coarse_places() * levels.places * channels;
    const int place = levels.starts[1] + static_cast<int>(item % coarse_places());
    int level = 1;
    while (level < levels.count && place >= levels.starts[level + 1]) ++level;
    const bool is_padding = level == levels.count;
    const int rows = is_padding ? 0 : 1 << levels.row_bits(level);
    const int columns = 1 << level;
    const int offset = place - levels.starts[level];
    const int width = max(levels.width >> level, 1);
    const int corner =
        is_padding ? 0 : offset / width * rows * levels.width + offset % width * columns;
    const auto weight = OpMath<T>{1} / static_cast<OpMath<T>>(max(rows, 1) * columns);
    for (int64_t channel = begin; channel < end; ++channel) {
      OpMath<T> sum = 0;
      for (int j = 0; j < rows; ++j) {
        const T* const source = pyramid + (corner + j * levels.width) * channels + channel;
        SCENEOPS_UNROLL
        for (int i = 0; i < columns; i += 2) {
          sum += weight * static_cast<OpMath<T>>(source[i * channels]) +
                 weight * static_cast<OpMath<T>>(source[(i + 1) * channels]);
        }
      }
      pyramid[place * channels + channel] = static_cast<T>(sum);
    }
  }
};

// The transpose: a pixel of the map gets its share of the place that covers it in each level.
template <class T>
struct UnpoolPixel : PoolParams {
  SCENEOPS_INLINE int64_t items() const { return pyramids * levels.starts[1]; }

  SCENEOPS_INLINE void operator()(int64_t item, int64_t begin, int64_t end) const {
    const T* const grads =
        static_cast<const T*>(features) + item / levels.starts[1] * levels.places * channels;
    const auto pixel = static_cast<int>(item % levels.starts[1]);
    const int row = pixel / levels.width;
    const int column = pixel % levels.width;
    for (int64_t channel = begin; channel < end; ++channel) {
      OpMath<T> sum = 0;
      OpMath<T> weight = 1;
      for (int level = 0; level < levels.count; ++level) {
        const int place = levels[level].place(row >> levels.row_bits(level), column >> level);
        if (place >= 0) sum += weight * static_cast<OpMath<T>>(grads[place * channels + channel]);
        weight *= OpMath<T>(levels.is_stereo ? 0.5 : 0.25);
      }
      static_cast<T*>(grad_map)[item * channels + channel] = static_cast<T>(sum);
    }
  }
};

// Runs UnpoolPixel if there is a `grad_map`, and otherwise PoolPlace.
void pool(Cpu cpu, const PoolParams& params);
void pool(const Gpu& gpu, const PoolParams& params);

}  // namespace sceneops::lookup_ops
