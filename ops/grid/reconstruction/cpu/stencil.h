// Weighted sums of shifted rows, compiled once for each vector width.

#pragma once

#include "ops/common/cpu/simd_level.h"

namespace sceneops::grid_ops::reconstruction::cpu {

// Term (i, j) of a value is source[i * row_stride + j * column_stride].
template <class Real>
struct Stencil {
  int rows;
  int64_t row_stride;
  int columns;
  int64_t column_stride;
  // One for each term; or, unless `weight_stride` is zero, a row of them beside the source's.
  const Real* weights;
  int64_t weight_stride;
};

template <class Real>
using AddStencil = void (*)(const Stencil<Real>& stencil, const Real* source, Real* sums,
                            int64_t count);

template <SimdLevel kLevel, class Real>
AddStencil<Real> stencil_loop();

}  // namespace sceneops::grid_ops::reconstruction::cpu
