// The loops over points, compiled once for each vector width.

#pragma once

#include "ops/common/cpu/simd_level.h"
#include "ops/grid/jobs.h"

namespace sceneops::grid_ops::cpu {

struct Loops {
  void (*interpolate)(const InterpolateJob& job, int64_t begin, int64_t end);
  // The values and the positions' gradient.
  void (*gather)(const BlendJob& job, int64_t begin, int64_t end);
  // The positions' gradient, from the slopes.
  void (*follow_slopes)(const BlendJob& job, int64_t begin, int64_t end);
  // Every point's share of the field's gradient, in the blocks that fall to one of so many owners.
  void (*scatter)(const BlendJob& job, int owner, int owners);
};

template <SimdLevel kLevel>
Loops loops_for(Dtype dtype);

}  // namespace sceneops::grid_ops::cpu
