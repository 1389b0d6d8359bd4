// Thread indices, and warp-level primitives. All lanes of a warp must call the latter together.

#pragma once

#include <cstring>

#include "ops/common/cuda/launch.cuh"

namespace sceneops {

__device__ __forceinline__ int lane_index() {
  return threadIdx.x % kWarpSize;
}

__device__ __forceinline__ int warp_index() {
  return threadIdx.x / kWarpSize;
}

// The compiler takes a shuffled value to be the same in all lanes. It then keeps what follows from
// it in uniform registers, and knows that branches on it leave the warp whole.
__device__ __forceinline__ int uniform_warp_index() {
  return __shfl_sync(kFullMask, warp_index(), 0);
}

__device__ __forceinline__ int64_t thread_in_grid() {
  return int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}

__device__ __forceinline__ int64_t threads_in_grid() {
  return int64_t{gridDim.x} * blockDim.x;
}

__device__ __forceinline__ unsigned ballot(bool flag) {
  return __ballot_sync(kFullMask, flag);
}

__device__ __forceinline__ bool has_bit(unsigned bits, int bit) {
  return (bits >> bit & 1) != 0;
}

// The number of lanes before this one whose bit is set.
__device__ __forceinline__ int lanes_before(unsigned bits) {
  return __popc(bits & ((1U << lane_index()) - 1));
}

// Clears the highest set bit, and returns its position.
__device__ __forceinline__ int take_bit(unsigned& bits) {
  const int bit = 31 - __clz(bits);
  bits ^= 1U << bit;
  return bit;
}

// Over each aligned group of so many lanes, a power of two. Unlike in cub::WarpReduce, every lane
// gets the result.
template <class T>
__device__ __forceinline__ T warp_sum(T value, int lanes = kWarpSize) {
  for (int step = 1; step < lanes; step *= 2) value += __shfl_xor_sync(kFullMask, value, step);
  return value;
}

__device__ __forceinline__ unsigned warp_sum(unsigned value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_add_sync(kFullMask, value);
#else
  return warp_sum<unsigned>(value);
#endif
}

__device__ __forceinline__ unsigned warp_min(unsigned value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_min_sync(kFullMask, value);
#else
  for (int step = 1; step < kWarpSize; step *= 2) {
    value = min(value, __shfl_xor_sync(kFullMask, value, step));
  }
  return value;
#endif
}

__device__ __forceinline__ unsigned warp_max(unsigned value) {
  return ~warp_min(~value);
}

// __shfl_sync for a value of any size.
template <class T>
__device__ __forceinline__ T shuffle(const T& value, int lane) {
  static_assert(sizeof(T) % sizeof(unsigned) == 0);
  unsigned words[sizeof(T) / sizeof(unsigned)];
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (unsigned& word : words) word = __shfl_sync(kFullMask, word, lane);
  T result;
  memcpy(&result, words, sizeof(T));
  return result;
}

}  // namespace sceneops
