// The pooling steps, compiled once for each vector width.

#pragma once

#include <cstdint>

#include "ops/common/cpu/simd_level.h"

namespace sceneops::sparse_ops::cpu {

// Runs a Pool or an Unpool on the rows from `begin` up to `end`.
template <SimdLevel kLevel, class PoolingStep>
void pool_rows(PoolingStep step, int64_t begin, int64_t end);

}  // namespace sceneops::sparse_ops::cpu
