// The lookup's work on runs of pixels, compiled once for each vector width.

#pragma once

#include "ops/common/cpu/simd_level.h"
#include "ops/lookup/kernels.h"

namespace sceneops::lookup_ops::cpu {

// Each channel of an NCHW result gets a whole cache line at a time.
constexpr int kTilePixels = 16;

// T is that of the pyramid or the features.
template <SimdLevel kLevel, class T>
struct Tiles {
  // Takes up to kTilePixels pixels of one image. `scores` has room for a window of each.
  static void look_up(const LookupParams& params, int64_t image, Span pixels, OpMath<T>* scores);
};

template <SimdLevel kLevel, class T>
struct Gradients {
  // Takes some channels of all pixels that share one pyramid of features.
  static void add(const FeatureGradients& params, int64_t pyramid, Span channels);
};

}  // namespace sceneops::lookup_ops::cpu
