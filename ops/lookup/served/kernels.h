// The kernels of a served RAFT. Maps are dense, channels-last and not empty. On the CPU each dtype
// is an opmath type.

#pragma once

#include <cmath>

#include "ops/common/device.h"
#include "ops/common/pack.h"
#include "ops/common/resize.h"

namespace sceneops::lookup_ops {

constexpr int kMostNormChannels = 2048;

struct NormParams {
  Dtype dtype;
  int64_t images;
  int64_t pixels;  // Of one image.
  int channels;
  double eps;
  bool relu;
  void* map;
  void* residual;    // May be null.
  void* statistics;  // (images, 2, channels) in the opmath type: means, then reciprocal deviations.
  void* result;

  // Sums are taken about this pixel's values, so that a large mean does not drown the variance.
  SCENEOPS_INLINE int64_t pivot(int64_t image) const {
    return (image * pixels + pixels / 2) * channels;
  }

  template <class T>
  SCENEOPS_INLINE void write_statistics(int64_t image, int channel, double sum,
                                        double squares) const {
    using Real = OpMath<T>;
    const double mean = sum / static_cast<double>(pixels);
    const double variance = squares / static_cast<double>(pixels) - mean * mean;
    Real* const target = static_cast<Real*>(statistics) + image * 2 * channels + channel;
    target[0] = static_cast<Real>(mean) +
                static_cast<Real>(static_cast<const T*>(map)[pivot(image) + channel]);
    target[channels] = static_cast<Real>(1 / std::sqrt((variance < 0 ? 0 : variance) + eps));
  }
};

template <class T>
struct Normalize : NormParams {
  using Real = OpMath<T>;

  SCENEOPS_INLINE void operator()(int64_t image, int64_t pixel, int channel) const {
    const int64_t offset = (image * pixels + pixel) * channels + channel;
    const auto values = Pack<T, kPackWidth>::at(map, offset);
    Pack<T, kPackWidth> added{};
    if (residual != nullptr) added = Pack<T, kPackWidth>::at(residual, offset);
    const auto means = Pack<Real, kPackWidth>::at(statistics, image * 2 * channels + channel);
    const auto scales =
        Pack<Real, kPackWidth>::at(statistics, (image * 2 + 1) * channels + channel);
    Real results[kPackWidth];
    SCENEOPS_UNROLL
    for (int i = 0; i < kPackWidth; ++i) {
      const Real normal = (values[i] - means[i]) * scales[i];
      const Real sum = (relu && normal < 0 ? 0 : normal) + added[i];
      results[i] = residual != nullptr && sum < 0 ? 0 : sum;
    }
    Pack<T, kPackWidth>::at(result, offset) = Pack<T, kPackWidth>::rounded(results);
  }
};

void normalize(Cpu cpu, const NormParams& params);
void normalize(const Gpu& gpu, const NormParams& params);

struct GateParams {
  Dtype dtype;
  int64_t pixels;
  int64_t hidden_channels;
  int64_t state_channels;
  int64_t result_channels;
  void* state;
  void* gates;
  void* context;
  void* candidate;  // May be null.
  void* result;
};

template <class T>
struct Gate : GateParams {
  using Real = OpMath<T>;
  using Values = Pack<T, kPackWidth>;

  SCENEOPS_INLINE void operator()(int64_t pixel, int64_t pack) const {
    const int64_t from_end = result_channels - pack * kPackWidth;
    const Values old = Values::at(state, (pixel + 1) * state_channels - from_end);
    Values& target = Values::at(result, (pixel + 1) * result_channels - from_end);
    const int64_t channel = hidden_channels - from_end;
    if (channel < 0) {
      target = old;
      return;
    }
    const auto term = [&](void* terms, int count, int index) {
      return Values::at(terms, (pixel * count + index) * hidden_channels + channel);
    };
    const bool updates = candidate != nullptr;
    const Values product = term(gates, 2, updates ? 0 : 1);
    const Values constant = term(context, 3, updates ? 0 : 1);
    const Values new_product = updates ? term(candidate, 1, 0) : Values{};
    const Values new_constant = updates ? term(context, 3, 2) : Values{};
    Real results[kPackWidth];
    SCENEOPS_UNROLL
    for (int i = 0; i < kPackWidth; ++i) {
      const Real gate = 1 / (1 + std::exp(-product[i] - constant[i]));
      results[i] = updates
                       ? (1 - gate) * old[i] + gate * std::tanh(new_product[i] + new_constant[i])
                       : gate * old[i];
    }
    target = Values::rounded(results);
  }
};

void apply_gate(Cpu cpu, const GateParams& params);
void apply_gate(const Gpu& gpu, const GateParams& params);

constexpr int kUpscale = 8;
constexpr int kNeighbours = 9;

struct UpsampleParams {
  Dtype dtype;      // Of the logits. The flow and the result have its opmath type.
  Accessor flow;    // This and the logits have any strides.
  Accessor logits;  // Optional.
  NchwSizes coarse;
  NchwSizes fine;
  const bool* valid;
  void* result;  // NCHW.
};

template <class T>
struct UpsamplePixel : UpsampleParams {
  using Real = OpMath<T>;

  SCENEOPS_INLINE int64_t items() const { return fine.images * fine.height * fine.width; }

  SCENEOPS_INLINE void operator()(int64_t item) const {
    const int64_t plane = fine.height * fine.width;
    const int64_t image = item / plane;
    const int64_t pixel = item % plane;
    const int64_t y = pixel / fine.width + (kUpscale * coarse.height - fine.height) / 2;
    const int64_t x = pixel % fine.width + (kUpscale * coarse.width - fine.width) / 2;
    Real sums[2] = {};
    logits.data == nullptr ? interpolate(image, y, x, sums) : combine(image, y, x, sums);
    for (int axis = 0; axis < 2; ++axis) {
      static_cast<Real*>(result)[(2 * image + axis) * plane + pixel] =
          valid[image] ? kUpscale * sums[axis] : Real{NAN};
    }
  }

 private:
  // With the corner pixels aligned.
  static SCENEOPS_INLINE Taps<Real> taps_of(int64_t position, int64_t size) {
    const Real centre = static_cast<Real>(size - 1) / static_cast<Real>(kUpscale * size - 1) *
                        static_cast<Real>(position);
    const int64_t low = min(static_cast<int64_t>(centre), size - 1);
    return {low, min(low + 1, size - 1), centre - static_cast<Real>(low)};
  }

  SCENEOPS_INLINE void interpolate(int64_t image, int64_t y, int64_t x, Real (&sums)[2]) const {
    const Taps<Real> rows = taps_of(y, coarse.height);
    const Taps<Real> columns = taps_of(x, coarse.width);
    for (int axis = 0; axis < 2; ++axis) {
      const auto along = [&](int64_t row) {
        return columns.blend(*flow.at<Real>(image, axis, row, columns.low),
                             *flow.at<Real>(image, axis, row, columns.high));
      };
      sums[axis] = rows.blend(along(rows.low), along(rows.high));
    }
  }

  // A neighbour outside the map has its share, and a flow of zero.
  SCENEOPS_INLINE void combine(int64_t image, int64_t y, int64_t x, Real (&sums)[2]) const {
    Real choices[kNeighbours];
    Real greatest = -INFINITY;
    for (int k = 0; k < kNeighbours; ++k) {
      const int64_t channel = (int64_t{k} * kUpscale + y % kUpscale) * kUpscale + x % kUpscale;
      choices[k] = static_cast<Real>(*logits.at<T>(image, channel, y / kUpscale, x / kUpscale));
      greatest = max(greatest, choices[k]);
    }
    Real total = 0;
    SCENEOPS_UNROLL
    for (int k = 0; k < kNeighbours; ++k) {
      const Real weight = std::exp(choices[k] - greatest);
      const int64_t row = y / kUpscale + k / 3 - 1;
      const int64_t column = x / kUpscale + k % 3 - 1;
      total += weight;
      if (!is_inside(row, coarse.height) || !is_inside(column, coarse.width)) continue;
      sums[0] += weight * *flow.at<Real>(image, 0, row, column);
      sums[1] += weight * *flow.at<Real>(image, 1, row, column);
    }
    sums[0] /= total;
    sums[1] /= total;
  }
};

void upsample(Cpu cpu, const UpsampleParams& params);
void upsample(const Gpu& gpu, const UpsampleParams& params);

}  // namespace sceneops::lookup_ops
