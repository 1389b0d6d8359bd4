// The decoder's kernels for feature maps, which are dense, channels-last and not empty. On the CPU
// each dtype is an opmath type. A step moves kWidth channels at a time.

#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "ops/common/accessor.h"
#include "ops/common/device.h"
#include "ops/common/pack.h"
#include "ops/correlation/bilinear.h"
#include "ops/correlation/decoder/flow_kernels.h"

namespace sceneops::correlation_ops {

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
    const auto shifts = Pack<Result, kWidth>::at(bias, channel);
    Real sums[kWidth];
    SCENEOPS_UNROLL
    for (int i = 0; i < kWidth; ++i) sums[i] = shifts[i];
    if (kWidth == 1 && residual.data != nullptr) {
      const int64_t row = pixel / sizes.width;
      sums[0] += static_cast<Real>(*residual.at<const Result>(
          row / sizes.height, channel, row % sizes.height, pixel % sizes.width));
    }
    SCENEOPS_UNROLL
    for (int k = 0; k < kMaxSlices; ++k) {
      if (k == count) break;
      SCENEOPS_UNROLL
      for (int i = 0; i < kWidth; ++i) sums[i] += terms[k][i];
    }
    const auto slope = static_cast<Real>(negative_slope);
    SCENEOPS_UNROLL
    for (int i = 0; i < kWidth; ++i) sums[i] = sums[i] < 0 ? sums[i] * slope : sums[i];
    Pack<Result, kWidth>::at(result, pixel * sizes.channels + channel) =
        Pack<Result, kWidth>::rounded(sums);
  }
};

void write_sums(Cpu cpu, const SumSlicesParams& params);
void write_sums(const Gpu& gpu, const SumSlicesParams& params);

// A Team of Team::kLanes threads shares each item of the steps that take one. Team::lane() numbers
// them. Team::max() gives all of them their maximum, and Team::sum() their total, which it adds in
// a fixed order.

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
      // The branches keep the compiler from waiting for each load before it starts the next.
      Pack<T, kWidth> terms[kAtOnce] = {};
      SCENEOPS_UNROLL
      for (int k = 0; k < kAtOnce; ++k) {
        const int pixel = first + k * Team::kLanes;
        if (pixel < size) terms[k] = Pack<T, kWidth>::at(source, offset + pixel * channels);
      }
      SCENEOPS_UNROLL
      for (int k = 0; k < kAtOnce; ++k) {
        if (first + k * Team::kLanes >= size) break;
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
  void* sums;          // (images, channels), over each image, in the opmath type.
  double pixel_share;  // One over a pair's number of pixels.
  Accessor flow;       // In the opmath type. Without it, nothing is warped.
  double mask_threshold;
  double eps;
  void* result;
};

template <class T, int kWidth, class Team>
struct WriteUnitFeature : UnitFeaturesParams {
  using Real = OpMath<T>;
  using Reals = Pack<Real, kWidth>;

  SCENEOPS_INLINE Reals mean_of(int64_t pair, int channel) const {
    const Reals first = Reals::at(sums, pair * sizes.channels + channel);
    const Reals second = Reals::at(sums, (pair + sizes.images / 2) * sizes.channels + channel);
    Reals mean;
    SCENEOPS_UNROLL
    for (int i = 0; i < kWidth; ++i) mean.values[i] = (first[i] + second[i]) * Real(pixel_share);
    return mean;
  }

  // One pixel's features minus the mean, sampled at the corners that are inside the image. The
  // others read the first pixel with a weight of 0: without branches, the loads overlap.
  SCENEOPS_INLINE Reals centred(int64_t image, const Reals& mean, const Sample<Real>& sample,
                                int channel) const {
    const auto [images, channels, height, width] = sizes;
    T* const first = static_cast<T*>(features) + image * height * width * channels + channel;
    const int64_t offset = (sample.y * width + sample.x) * channels;
    Pack<T, kWidth> corners[4];
    Real weights[4];
    SCENEOPS_UNROLL
    for (int k = 0; k < 4; ++k) {
      const int64_t corner = offset + (k / 2 * width + k % 2) * channels;
      corners[k] = Pack<T, kWidth>::at(first, sample.has(k) ? corner : 0);
      weights[k] = sample.has(k) ? sample.weight(k) : 0;
    }
    const Real share = weights[0] + weights[1] + weights[2] + weights[3];
    Reals blend;
    SCENEOPS_UNROLL
    for (int i = 0; i < kWidth; ++i) {
      blend.values[i] = -share * mean[i];
      SCENEOPS_UNROLL
      for (int k = 0; k < 4; ++k) blend.values[i] += weights[k] * corners[k][i];
    }
    return blend;
  }

  // Where the pixel lands with the flow of the pixel at `row` and `column`.
  SCENEOPS_INLINE Sample<Real> moved(int64_t pair, int y, int x, int64_t row,
                                     int64_t column) const {
    return locate_sample(y, x, *flow.at<const Real>(pair, 1, row, column),
                         *flow.at<const Real>(pair, 0, row, column), static_cast<int>(sizes.height),
                         static_cast<int>(sizes.width), Real{1}, static_cast<Real>(mask_threshold));
  }

  SCENEOPS_INLINE void operator()(int64_t image, int y, int x) const {
    constexpr int kStep = Team::kLanes * kWidth;
    const auto [images, channels, height, width] = sizes;
    const int64_t pair = image < images / 2 ? image : image - images / 2;
    Sample<Real> sample{y, x, 0, 0, 1};
    if (image != pair && flow.data != nullptr) sample = moved(pair, y, x, y, x);
    Reals values{};
    Real squares = 0;
    int channel = Team::lane() * kWidth;
    for (; channel < channels; channel += kStep) {
      values = centred(image, mean_of(pair, channel), sample, channel);
      SCENEOPS_UNROLL
      for (int i = 0; i < kWidth; ++i) squares += values[i] * values[i];
    }
    const Real scale = 1 / std::sqrt(Team::sum(squares) / Real(channels) + Real(eps));
    // Backwards, since the last values are still here. Usually they are a lane's only ones.
    for (channel -= kStep; channel >= 0; channel -= kStep) {
      SCENEOPS_UNROLL
      for (int i = 0; i < kWidth; ++i) values.values[i] *= scale;
      Pack<T, kWidth>::at(result, ((image * height + y) * width + x) * channels + channel) =
          Pack<T, kWidth>::rounded(values.values);
      if (channel < kStep) break;
      values = centred(image, mean_of(pair, channel - kStep), sample, channel - kStep);
    }
  }
};

void write_unit_features(Cpu cpu, const UnitFeaturesParams& params);
void write_unit_features(const Gpu& gpu, const UnitFeaturesParams& params);

// The result is contiguous, and of the opmath type. A team shares the channels for the pixel's own
// flow. Then each lane takes a neighbour: their samples mostly share corners, and so loads.
template <class T, int kWidth, class Team>
struct WriteGains : WriteUnitFeature<T, kWidth, Team> {
  using Real = OpMath<T>;

  int64_t reach;

  struct Sums {
    Real own_squares = 0;
    Real squares = 0;
    Real products = 0;
  };

  SCENEOPS_INLINE Sums compare(int64_t pair, int y, int x, int neighbour, int first_channel,
                               int step) const {
    const auto [images, channels, height, width] = this->sizes;
    const Sample<Real> sample =
        this->moved(pair, y, x, clamp_index(y + (neighbour / 3 - 1) * reach, height),
                    clamp_index(x + (neighbour % 3 - 1) * reach, width));
    const int64_t pixel = ((pair * height + y) * width + x) * channels;
    Sums sums;
    for (int channel = first_channel; channel < channels; channel += step) {
      const auto mean = this->mean_of(pair, channel);
      const auto own = Pack<T, kWidth>::at(this->features, pixel + channel);
      const auto other = this->centred(pair + images / 2, mean, sample, channel);
      SCENEOPS_UNROLL
      for (int i = 0; i < kWidth; ++i) {
        const Real value = own[i] - mean[i];
        sums.own_squares += value * value;
        sums.squares += other[i] * other[i];
        sums.products += other[i] * value;
      }
    }
    return sums;
  }

  SCENEOPS_INLINE void operator()(int64_t pair, int y, int x) const {
    constexpr int kCentre = kNeighbours / 2;
    const NchwSizes& map = this->sizes;
    const Real floor = static_cast<Real>(this->eps) * static_cast<Real>(map.channels);
    const auto gain_of = [&](int k) -> Real& {
      return static_cast<Real*>(
          this->result)[((pair * kNeighbours + k) * map.height + y) * map.width + x];
    };
    const Sums own = compare(pair, y, x, kCentre, Team::lane() * kWidth, Team::kLanes * kWidth);
    const Real own_norm = std::sqrt(Team::sum(own.own_squares) + floor);
    const Real own_match = Team::sum(own.products) / std::sqrt(Team::sum(own.squares) + floor);
    if (Team::lane() == 0) gain_of(kCentre) = 0;
    for (int other = Team::lane(); other < kNeighbours - 1; other += Team::kLanes) {
      const int k = other < kCentre ? other : other + 1;
      const Sums sums = compare(pair, y, x, k, 0, kWidth);
      gain_of(k) = (sums.products / std::sqrt(sums.squares + floor) - own_match) / own_norm;
    }
  }
};

void write_gains(Cpu cpu, const UnitFeaturesParams& params, int64_t reach);
void write_gains(const Gpu& gpu, const UnitFeaturesParams& params, int64_t reach);

// Calls run(width) with the number of channels that a step may move at a time, as a constant.
template <class Run>
void dispatch_width(bool is_packed, Run run) {
  is_packed ? run(std::integral_constant<int, kPackWidth>())
            : run(std::integral_constant<int, 1>());
}

}  // namespace sceneops::correlation_ops
