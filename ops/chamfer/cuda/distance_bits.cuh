// float32 distances as unsigned integers, whose minimum is quick to take. A GPU's float32
// arithmetic gives only one NaN, which then sorts last, as in a Key.

#pragma once

#include "ops/chamfer/kernels.h"
#include "ops/common/cuda/vector.cuh"
#include "ops/common/cuda/warp.cuh"

namespace sceneops::chamfer_ops::cuda {

constexpr unsigned kNoDistance = ~0U;

using Float4 = Vector<float, 4>;

// One instruction from compute capability 9.0 on.
__device__ __forceinline__ unsigned min3(unsigned a, unsigned b, unsigned c) {
#if __CUDA_ARCH__ >= 900
  return __vimin3_u32(a, b, c);
#else
  return min(a, min(b, c));
#endif
}

template <int kNorm, int kDims, class First, class Second>
__device__ __forceinline__ unsigned distance_bits(First first, Second second) {
  float sum = 0;
#pragma unroll
  for (int axis = 0; axis < kDims; ++axis) sum = add_axis<kNorm>(sum, first(axis) - second(axis));
  return bits_of(sum);
}

}  // namespace sceneops::chamfer_ops::cuda
