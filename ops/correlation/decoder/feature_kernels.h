// The decoder's kernels for feature maps, which are dense, channels-last and not empty. On the CPU
// each dtype is an opmath type. A step moves kWidth channels at a time.

#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "ops/common/accessor.h"
#include "ops/common/device.h"
#include "ops/correlation/bilinear.h"

namespace sceneops::correlation_ops {

// For channel counts that are multiples of this, in arrays that are aligned to kPackAlignment.
constexpr int kPackWidth = 8;
constexpr int kPackAlignment = 16;

template <class T, int kWidth>
struct alignas(min<int>(sizeof(T) * kWidth, kPackAlignment)) Pack {
  T values[kWidth];

  SCENEOPS_INLINE static Pack& at(void* array, int64_t offset) {
    return *reinterpret_cast<Pack*>(static_cast<T*>(array) + offset);
  }
  SCENEOPS_INLINE OpMath<T> operator[](int i) const { return static_cast<OpMath<T>>(values[i]); }
};

constexpr int kMaxSlices = 8;

struct SumSlicesParams {
  Dtype dtype;
  bool widens;     // Whether the bias, the residual and the result have the maps' opmath type.
  bool is_packed;  // Never together with `widens` or a residual.
  int count;
  void* slices[kMaxSlices];
  int64_t pixel_strides[kMaxSlices];
  void* bias;
  Accessor residual;  // Optional, and of any strides.
  double negative_slope;
  NchwSizes sizes;
  void* result;

  int64_t pixels() const { return sizes.images * sizes.height * sizes.width; }
};

template <class T, class Result, int kWidth>
struct SumSlices : SumSlicesParams {
  using Real = OpMath<T>;

  SCENEOPS_INLINE void operator()(int64_t pixel, int64_t pack) const {
    const int64_t channel = pack * kWidth;
    // All loads are under way before any is used.
    Pack<T, kWidth> terms[kMaxSlices] = {};
    SCENEOPS_UNROLL
    for (int k = 0; k < kMaxSlices; ++k) {
      if (k < count) terms[k] = Pack<T, kWidth>::at(slices[k], pixel * pixel_strides[k] + channel);
    }
    auto sums = Pack<Result, kWidth>::at(bias, channel);
    SCENEOPS_UNROLL
    for (int i = 0; i < kWidth; ++i) {
      Real sum = sums[i];
      SCENEOPS_UNROLL
      for (int k = 0; k < kMaxSlices; ++k) sum += terms[k][i];
      if (kWidth == 1 && residual.data != nullptr) {
        const int64_t row = pixel / sizes.width;
        sum += static_cast<Real>(*residual.at<const Result>(
            row / sizes.height, channel, row % sizes.height, pixel % sizes.width));
      }
      sums.values[i] = static_cast<Result>(sum < 0 ? sum * static_cast<Real>(negative_slope) : sum);
    }
    Pack<Result, kWidth>::at(result, pixel * sizes.channels + channel) = sums;
  }
};

void write_sums(Cpu cpu, const SumSlicesParams& params);
void write_sums(const Gpu& gpu, const SumSlicesParams& params);

// A Team of Team::kLanes threads shares each item of the next two steps. Team::lane() numbers them,
// and Team::sum() gives all of them their total, which it adds in a fixed order.

// From (images, pixels, channels) to the (images, chunks, channels) sums of chunks of pixels, which
// have the opmath type.
struct ChunkSumsParams {
  static constexpr int kChunk = 512;

  Dtype dtype;
  bool is_packed;
  int64_t images;
  int64_t pixels;
  int64_t channels;
  void* source;
  void* sums;

  SCENEOPS_INLINE int64_t chunks() const { return ceil_div(pixels, kChunk); }
};

template <class T, int kWidth, class Team>
struct SumChunk : ChunkSumsParams {
  using Real = OpMath<T>;

  int64_t items() const { return images * chunks() * channels / kWidth; }

  SCENEOPS_INLINE void operator()(int64_t item) const {
    constexpr int kAtOnce = 8;
    const int64_t chunk = item * kWidth / channels;
    const int64_t begin = chunk % chunks() * kChunk;
    const int64_t offset =
        (chunk / chunks() * pixels + begin) * channels + item * kWidth % channels;
    const auto size = static_cast<int>(min<int64_t>(kChunk, pixels - begin));
    Pack<Real, kWidth> totals{};
    for (int first = Team::lane(); first < size; first += kAtOnce * Team::kLanes) {
      Pack<T, kWidth> terms[kAtOnce] = {};
      SCENEOPS_UNROLL
      for (int k = 0; k < kAtOnce; ++k) {
        const int pixel = first + k * Team::kLanes;
        if (pixel < size) terms[k] = Pack<T, kWidth>::at(source, offset + pixel * channels);
      }
      SCENEOPS_UNROLL
      for (int k = 0; k < kAtOnce; ++k) {
        SCENEOPS_UNROLL
        for (int i = 0; i < kWidth; ++i) totals.values[i] += terms[k][i];
      }
    }
    SCENEOPS_UNROLL
    for (int i = 0; i < kWidth; ++i) totals.values[i] = Team::sum(totals[i]);
    if (Team::lane() == 0) Pack<Real, kWidth>::at(sums, item * kWidth) = totals;
  }
};

void sum_chunks(Cpu cpu, const ChunkSumsParams& params);
void sum_chunks(const Gpu& gpu, const ChunkSumsParams& params);

struct UnitFeaturesParams {
  Dtype dtype;
  bool is_packed;
  NchwSizes sizes;
  void* features;
  void* sums;     // (images, channels), over each image, in the opmath type.
  Accessor flow;  // In the opmath type.
  double mask_threshold;
  double eps;
  void* result;

  int64_t items() const { return sizes.images * sizes.height * sizes.width; }
};

template <class T, int kWidth, class Team>
struct WriteUnitFeature : UnitFeaturesParams {
  using Real = OpMath<T>;

  // Where a pixel's features come from. A corner outside the image has no weight.
  struct Source {
    int64_t pair;
    int64_t offsets[4];
    Real weights[4];
  };

  SCENEOPS_INLINE Source locate(int64_t pixel) const {
    const auto [images, channels, height, width] = sizes;
    const int64_t image = pixel / width / height;
    const auto y = static_cast<int>(pixel / width % height);
    const auto x = static_cast<int>(pixel % width);
    Source source{};
    source.pair = image < images / 2 ? image : image - images / 2;
    Sample<Real> sample{y, x, 0, 0, 1};
    if (image != source.pair) {
      sample = locate_sample(y, x, *flow.at<const Real>(source.pair, 1, y, x),
                             *flow.at<const Real>(source.pair, 0, y, x), static_cast<int>(height),
                             static_cast<int>(width), Real{1}, static_cast<Real>(mask_threshold));
    }
    SCENEOPS_UNROLL
    for (int k = 0; k < 4; ++k) {
      const int64_t corner = (image * height + sample.y + k / 2) * width + sample.x + k % 2;
      source.offsets[k] = (sample.has(k) ? corner : pixel) * channels;
      source.weights[k] = sample.has(k) ? sample.weight(k) : 0;
    }
    return source;
  }

  SCENEOPS_INLINE Pack<Real, kWidth> centred(const Source& source, int64_t channel) const {
    const auto [images, channels, height, width] = sizes;
    const Real share = Real{0.5} / static_cast<Real>(height * width);
    const int64_t offset = source.pair * channels + channel;
    const auto first = Pack<Real, kWidth>::at(sums, offset);
    const auto second = Pack<Real, kWidth>::at(sums, offset + images / 2 * channels);
    Pack<Real, kWidth> blend{};
    SCENEOPS_UNROLL
    for (int k = 0; k < 4; ++k) {
      const auto corner = Pack<T, kWidth>::at(features, source.offsets[k] + channel);
      SCENEOPS_UNROLL
      for (int i = 0; i < kWidth; ++i) {
        blend.values[i] += source.weights[k] * (corner[i] - (first[i] + second[i]) * share);
      }
    }
    return blend;
  }

  SCENEOPS_INLINE void operator()(int64_t pixel) const {
    constexpr int kStep = Team::kLanes * kWidth;
    const Source source = locate(pixel);
    Real squares = 0;
    for (int64_t channel = Team::lane() * kWidth; channel < sizes.channels; channel += kStep) {
      const auto values = centred(source, channel);
      SCENEOPS_UNROLL
      for (int i = 0; i < kWidth; ++i) squares += values[i] * values[i];
    }
    const Real scale = 1 / std::sqrt(Team::sum(squares) / static_cast<Real>(sizes.channels) +
                                     static_cast<Real>(eps));
    // Reading the cache again is cheaper than memory for any number of channels.
    for (int64_t channel = Team::lane() * kWidth; channel < sizes.channels; channel += kStep) {
      const auto values = centred(source, channel);
      Pack<T, kWidth> unit;
      SCENEOPS_UNROLL
      for (int i = 0; i < kWidth; ++i) unit.values[i] = static_cast<T>(values[i] * scale);
      Pack<T, kWidth>::at(result, pixel * sizes.channels + channel) = unit;
    }
  }
};

void write_unit_features(Cpu cpu, const UnitFeaturesParams& params);
void write_unit_features(const Gpu& gpu, const UnitFeaturesParams& params);

// Calls run(width) with the number of channels that a step may move at a time, as a constant.
template <class Run>
void dispatch_width(bool is_packed, Run run) {
  is_packed ? run(std::integral_constant<int, kPackWidth>())
            : run(std::integral_constant<int, 1>());
}

}  // namespace sceneops::correlation_ops
