// The inner loops, compiled once for each vector width.

#pragma once

#include "ops/common/cpu/simd_level.h"
#include "ops/convolution/kernels.h"

namespace sceneops::convolution_ops::cpu {

// Writes the output's rows from `begin` up to `end`, which are counted through all images.
template <SimdLevel kLevel, class T>
void join_rows(const JoinParams& params, int64_t begin, int64_t end);

}  // namespace sceneops::convolution_ops::cpu
