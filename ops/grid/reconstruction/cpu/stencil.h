// Weighted sums of shifted rows, compiled once for each vector width.

#pragma once

#include "ops/common/cpu/simd_level.h"

namespace sceneops::grid_ops {

// Term (i, j) of a value is source[i * row_stride + j * column_stride].
template <class Real>
struct Stencil {
  int rows;
  int64_t row_stride;
  int columns;
  int64_t column_stride;
  // One for each term. With a `weight_stride`, each term has a row of them, one for each value.
  const Real* weights;
  int64_t weight_stride;
};

// Adds the weighted terms of `count` consecutive values to their sums.
template <SimdLevel kLevel, class Real>
void add_stencil(const Stencil<Real>& stencil, const Real* source, Real* sums, int64_t count);

}  // namespace sceneops::grid_ops
