// The filters' inner loop: adds a stencil's weighted terms to a row of sums.

#include "ops/grid/reconstruction/cpu/stencil.h"

#include "ops/common/cpu/simd.h"

namespace sceneops::grid_ops {
namespace {

// Adds to kVectors vectors of kWidth sums at a time, and leaves the rest to narrower forms. Several
// vectors hide the latency of an addition.
template <int kVectors, int kWidth, class Real>
void add_from(const Stencil<Real>& stencil, const Real* source, Real* sums, int64_t first,
              int64_t count) {
  using Values = simd::Vector<Real, kWidth>;
  for (; first + kVectors * kWidth <= count; first += kVectors * kWidth) {
    Values totals[kVectors];
    SCENEOPS_UNROLL
    for (int v = 0; v < kVectors; ++v) totals[v] = simd::load<kWidth>(sums + first + v * kWidth);
    for (int i = 0, term = 0; i < stencil.rows; ++i) {
      for (int j = 0; j < stencil.columns; ++j, ++term) {
        const Real* const values =
            source + i * stencil.row_stride + j * stencil.column_stride + first;
        const Real* const weights = stencil.weights + term * stencil.weight_stride + first;
        SCENEOPS_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          const Values value = simd::load<kWidth>(values + v * kWidth);
          totals[v] += stencil.weight_stride == 0
                           ? stencil.weights[term] * value
                           : simd::load<kWidth>(weights + v * kWidth) * value;
        }
      }
    }
    SCENEOPS_UNROLL
    for (int v = 0; v < kVectors; ++v) simd::store(sums + first + v * kWidth, totals[v]);
  }
  if constexpr (kVectors * kWidth > 1) {
    constexpr int kNextWidth = kVectors > 1 ? kWidth : kWidth > 4 ? kWidth / 2 : 1;
    if (first < count) add_from<1, kNextWidth>(stencil, source, sums, first, count);
  }
}

}  // namespace

template <SimdLevel kLevel, class Real>
void add_stencil(const Stencil<Real>& stencil, const Real* source, Real* sums, int64_t count) {
  add_from<4, simd::kLanes<Real>>(stencil, source, sums, 0, count);
}

template void add_stencil<simd::kLevel>(const Stencil<float>&, const float*, float*, int64_t);
template void add_stencil<simd::kLevel>(const Stencil<double>&, const double*, double*, int64_t);

}  // namespace sceneops::grid_ops
