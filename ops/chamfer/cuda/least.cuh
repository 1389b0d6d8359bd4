// The least of several float32 distances, without their indices.

#pragma once

#include "ops/chamfer/distance.h"
#include "ops/common/cuda/vector.cuh"
#include "ops/common/cuda/warp.cuh"

namespace sceneops::chamfer_ops::cuda {

// Distances are compared by their bits. A GPU's float32 arithmetic gives only one NaN, which then
// comes last as in a Key.
constexpr unsigned kNoDistance = ~0U;

using Quad = Vector<float, 4>;

// One instruction from compute capability 9.0 on.
__device__ __forceinline__ unsigned least_of(unsigned a, unsigned b, unsigned c) {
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
