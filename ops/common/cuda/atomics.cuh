// Atomic addition of floating-point values, on every GPU.

#pragma once

#include "ops/common/cuda/vector.cuh"

namespace sceneops {

__device__ __forceinline__ void add_atomically(float* target, float value) {
  atomicAdd(target, value);
}

__device__ __forceinline__ void add_atomically(double* target, double value) {
#if __CUDA_ARCH__ >= 600
  atomicAdd(target, value);
#else
  auto* bits = reinterpret_cast<unsigned long long*>(target);
  for (unsigned long long seen = *bits, expected = ~seen; seen != expected;) {
    expected = seen;
    seen = atomicCAS(bits, expected, __double_as_longlong(__longlong_as_double(expected) + value));
  }
#endif
}

template <class T, int kWidth>
__device__ __forceinline__ void add_scaled_atomically(T* target, T weight,
                                                      const Vector<T, kWidth>& values) {
#if __CUDA_ARCH__ >= 900
  if constexpr (std::is_same_v<T, float> && kWidth % 4 == 0) {
#pragma unroll
    for (int i = 0; i < kWidth; i += 4) {
      atomicAdd(reinterpret_cast<float4*>(target + i),
                make_float4(weight * values[i], weight * values[i + 1], weight * values[i + 2],
                            weight * values[i + 3]));
    }
  } else
#endif
  {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) add_atomically(target + i, weight * values[i]);
  }
}

}  // namespace sceneops
