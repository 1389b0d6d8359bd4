// The decoder's kernels for flows. All tensors have one opmath type, and none is empty. A step
// writes one element of a contiguous result.

#pragma once

#include <cmath>
#include <cstdint>

#include "ops/common/accessor.h"
#include "ops/common/device.h"
#include "ops/common/resize.h"

namespace sceneops::correlation_ops {

SCENEOPS_INLINE int64_t clamp_index(int64_t index, int64_t size) {
  return min(max<int64_t>(index, 0), size - 1);
}

struct FlowParams {
  Dtype dtype;
  Accessor source;
  NchwSizes source_sizes;
  void* result;
  NchwSizes sizes;

  struct Position {
    int64_t image;
    int64_t channel;
    int64_t y;
    int64_t x;
  };

  int64_t planes() const { return sizes.images * sizes.channels; }
};

constexpr int kMaxWindows = 4;
constexpr int kMaxWindowRadius = 7;

// One of the two passes of a high-pass filter. The first takes the flow's means down its columns.
// The second takes the means of those along their rows, and subtracts them from `flow`.
struct HighPassParams : FlowParams {
  int radii[kMaxWindows];
  Accessor flow;  // Absent in the first pass.

  template <class T>
  SCENEOPS_INLINE T value_at(const Position& at) const {
    const bool is_first = flow.data == nullptr;
    const int radius = radii[at.channel / 2];
    const int64_t place = is_first ? at.y : at.x;
    const auto before = static_cast<int>(min<int64_t>(radius, place));
    const auto after =
        static_cast<int>(min<int64_t>(radius, (is_first ? sizes.height : sizes.width) - 1 - place));
    const int64_t stride = is_first ? source.row_stride : source.column_stride;
    const T* const centre =
        source.at<const T>(at.image, is_first ? at.channel % 2 : at.channel, at.y, at.x);
    T sum = *centre;
    SCENEOPS_UNROLL
    for (int i = 1; i <= kMaxWindowRadius; ++i) {
      sum += (i <= before ? centre[-i * stride] : 0) + (i <= after ? centre[i * stride] : 0);
    }
    const T mean = sum / static_cast<T>(before + 1 + after);
    return is_first ? mean : *flow.at<const T>(at.image, at.channel % 2, at.y, at.x) - mean;
  }
};

struct ResizeFlowParams : FlowParams {
  double scales[2];
  const bool* valid;  // Optional.
  ResizedAxis rows{source_sizes.height, sizes.height};
  ResizedAxis columns{source_sizes.width, sizes.width};

  template <class T>
  SCENEOPS_INLINE T value_at(const Position& at) const {
    const auto down = rows.taps_of<T>(at.y);
    const auto across = columns.taps_of<T>(at.x);
    const auto along = [&](int64_t y) {
      return across.blend(*source.at<const T>(at.image, at.channel, y, across.low),
                          *source.at<const T>(at.image, at.channel, y, across.high));
    };
    const T value = down.blend(along(down.low), along(down.high));
    const bool is_valid = valid == nullptr || valid[at.image];
    return is_valid ? value * static_cast<T>(scales[at.channel]) : static_cast<T>(NAN);
  }
};

struct UpsampleFlowParams : FlowParams {
  Accessor weight;
  const void* bias;

  template <class T>
  SCENEOPS_INLINE T value_at(const Position& at) const {
    T sum = static_cast<const T*>(bias)[at.channel];
    SCENEOPS_UNROLL
    for (int term = 0; term < 8; ++term) {
      // Source row y reaches the result's rows from 2y - 1 to 2y + 2, and likewise for columns.
      const int channel = term / 4;
      const int64_t y = (at.y + 1) / 2 - term / 2 % 2;
      const int64_t x = (at.x + 1) / 2 - term % 2;
      if (is_inside(y, source_sizes.height) && is_inside(x, source_sizes.width)) {
        sum += *source.at<const T>(at.image, channel, y, x) *
               *weight.at<const T>(channel, at.channel, at.y + 1 - 2 * y, at.x + 1 - 2 * x);
      }
    }
    return sum;
  }
};

constexpr int kNeighbours = 9;

// The mean of a 3x3 grid of the source's values, `reach` apart around a pixel and within the image,
// weighted by the softmax of logit(k).
template <class T>
SCENEOPS_INLINE T convex_mean(const FlowParams& params, const FlowParams::Position& at,
                              int64_t reach, const auto& logit) {
  T logits[kNeighbours];
  T values[kNeighbours];
  SCENEOPS_UNROLL
  for (int k = 0; k < kNeighbours; ++k) {
    const int64_t y = clamp_index(at.y + (k / 3 - 1) * reach, params.source_sizes.height);
    const int64_t x = clamp_index(at.x + (k % 3 - 1) * reach, params.source_sizes.width);
    logits[k] = logit(k);
    values[k] = *params.source.at<const T>(at.image, at.channel, y, x);
  }
  T highest = logits[0];
  SCENEOPS_UNROLL
  for (int k = 1; k < kNeighbours; ++k) highest = max(highest, logits[k]);
  T sum = 0;
  T total = 0;
  SCENEOPS_UNROLL
  for (int k = 0; k < kNeighbours; ++k) {
    const T weight = std::exp(logits[k] - highest);
    sum += weight * values[k];
    total += weight;
  }
  return sum / total;
}

struct ConvexParams : FlowParams {
  Accessor logits;

  template <class T>
  SCENEOPS_INLINE T value_at(const Position& at) const {
    const Position parent{at.image, at.channel, at.y / 2, at.x / 2};
    const int64_t first = (at.y % 2 * 2 + at.x % 2) * kNeighbours;
    return 2 * convex_mean<T>(*this, parent, 1, [&](int k) {
             return *logits.at<const T>(at.image, first + k, parent.y, parent.x);
           });
  }
};

struct PropagateParams : FlowParams {
  Accessor gains;
  int64_t reach;
  double margin;
  double sharpness;

  template <class T>
  SCENEOPS_INLINE T value_at(const Position& at) const {
    return convex_mean<T>(*this, at, reach, [&](int k) {
      const T gain = *gains.at<const T>(at.image, k, at.y, at.x);
      return T(sharpness) * (k == kNeighbours / 2 ? gain : gain - T(margin));
    });
  }
};

template <class T, class Params>
struct WriteFlow : Params {
  SCENEOPS_INLINE void operator()(int64_t plane, int64_t y, int64_t x) const {
    const auto [images, channels, height, width] = this->sizes;
    static_cast<T*>(this->result)[(plane * height + y) * width + x] =
        this->template value_at<T>({plane / channels, plane % channels, y, x});
  }
};

// For each kind of Params that has a value_at().
template <class Params>
void write_flow(Cpu cpu, const Params& params);
template <class Params>
void write_flow(const Gpu& gpu, const Params& params);

}  // namespace sceneops::correlation_ops
