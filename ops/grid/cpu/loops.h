// The loops over points, compiled once for each vector width.

#pragma once

#include "ops/common/cpu/simd_level.h"
#include "ops/grid/kernels.h"

namespace sceneops::grid_ops {

struct Loops {
  void (*interpolate)(const InterpolateParams& params, int64_t begin, int64_t end);
  // The values and the positions' gradient.
  void (*gather)(const BlendParams& params, int64_t begin, int64_t end);
  // The positions' gradient, from the slopes.
  void (*apply_slopes)(const BlendParams& params, int64_t begin, int64_t end);
  // The field's gradient. Each of `owners` threads visits every point, and adds only to its own
  // blocks.
  void (*scatter)(const BlendParams& params, int owner, int owners);
};

template <SimdLevel kLevel>
Loops loops_for(Dtype dtype);

}  // namespace sceneops::grid_ops
