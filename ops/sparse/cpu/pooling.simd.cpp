#include "ops/sparse/cpu/pooling.h"

#include "ops/common/cpu/simd.h"
#include "ops/sparse/steps.h"

namespace sceneops::sparse_ops::cpu {

template <SimdLevel kLevel, class PoolingStep>
void pool_rows(PoolingStep step, int64_t begin, int64_t end) {
  using T = typename PoolingStep::Value;
  const int64_t in_vectors = step.channels - step.channels % simd::kLanes<T>;
  for (int64_t row = begin; row < end; ++row) {
    if (in_vectors > 0)
      step.template operator()<simd::Vector<T>, simd::kLanes<T>>(row, 0, in_vectors);
    if (in_vectors < step.channels) step(row, in_vectors, step.channels);
  }
}

template void pool_rows<simd::kLevel>(Pool<float>, int64_t, int64_t);
template void pool_rows<simd::kLevel>(Pool<double>, int64_t, int64_t);
template void pool_rows<simd::kLevel>(Unpool<float>, int64_t, int64_t);
template void pool_rows<simd::kLevel>(Unpool<double>, int64_t, int64_t);

}  // namespace sceneops::sparse_ops::cpu
