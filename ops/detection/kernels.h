// The detection family's kernel entry points. Arguments have been checked. Maps have any strides,
// and on the CPU they are float32 or float64. Everything else is contiguous.

#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>

#include "ops/common/accessor.h"
#include "ops/common/device.h"

namespace sceneops::detection_ops {

// The levels of a pyramid travel as kernel parameters.
constexpr int kMaxLevels = 16;
// One image's part of a map is indexed in 32 bits, with room to round up.
constexpr int64_t kMaxValues = int64_t{1} << 30;

struct Map : Accessor {
  int height = 0;
  int width = 0;
};

struct TopKLevel {
  Map scores;
  int k;
  int64_t first_pick;  // In an image's row of picks.
};

// As topk_map in operators.h, for each level. No map is empty, and no k is 0.
struct TopKParams {
  Dtype dtype;
  int64_t images;
  int channels;  // Of each map and of the bias. Those past items * group are ignored.
  int items;     // Of a pixel.
  int group;
  const void* bias;  // In the opmath type, or null.
  std::optional<double> threshold;
  int64_t* picks;
  int64_t picks_per_image;
  int level_count = 0;
  TopKLevel levels[kMaxLevels] = {};
};

// A score is above the threshold if it is at least this, which is NaN if no score can be.
template <class T>
T least_score(std::optional<double> threshold) {
  constexpr T kInfinity = std::numeric_limits<T>::infinity();
  constexpr double kLargest = std::numeric_limits<T>::max();
  if (!threshold) return -kInfinity;
  if (*threshold == kInfinity) return std::numeric_limits<T>::quiet_NaN();
  const auto nearest = static_cast<T>(max(-kLargest, min(*threshold, kLargest)));
  return nearest > *threshold ? nearest : std::nextafter(nearest, kInfinity);
}

void select_topk(Cpu cpu, const TopKParams& params);
void select_topk(const Gpu& gpu, const TopKParams& params);

}  // namespace sceneops::detection_ops
