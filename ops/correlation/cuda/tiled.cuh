// What all four tiled kernels share: their launch, and the arithmetic after the sums.

#pragma once

#include <cmath>
#include <limits>

#include "ops/common/cuda/launch.cuh"
#include "ops/correlation/cuda/tiling.h"

namespace sceneops::correlation_ops {

// The slots of a chunk, counting the one it shares with the next.
constexpr int kSlots = kChunkSlots + 1;

template <class Job>
cudaError_t launch_tiles(void (*kernel)(Job), const Gpu& gpu, int threads, size_t shared_bytes,
                         const Job& job) {
  const int64_t blocks = job.grid.blocks_per_image();
  if (blocks >= std::numeric_limits<int>::max()) return cudaErrorInvalidConfiguration;
  const int images = job.grid.images();
  const dim3 grid(blocks, lesser(images, TileGrid::kImagesPerLayer),
                  ceil_div(images, TileGrid::kImagesPerLayer));
  return launch(kernel, gpu, grid, threads, static_cast<int>(shared_bytes), job);
}

// The last layer of the grid may have blocks past the last image.
__device__ __forceinline__ Tile own_tile(const TileGrid& grid) {
  return grid.tile(blockIdx.x, blockIdx.y + blockIdx.z * TileGrid::kImagesPerLayer);
}

template <class T>
class Finisher {
 public:
  explicit Finisher(const Epilogue& epilogue)
      : divisor_(static_cast<T>(epilogue.divisor)),
        reciprocal_(1 / divisor_),
        slope_(static_cast<T>(epilogue.negative_slope)) {
    int exponent = 0;
    is_reciprocal_exact_ = std::frexp(divisor_, &exponent) == T{0.5};
  }

  // Each of these takes for_each(change), which must apply change(T&) to every value. That keeps
  // the tests of the options outside the unrolled loops.
  template <class ForEach>
  __device__ __forceinline__ void divide(ForEach for_each) const {
    if (!is_reciprocal_exact_) {
      // One correction makes the product with the reciprocal the correctly rounded quotient.
      for_each([&](T& value) {
        const T guess = value * reciprocal_;
        value = isfinite(guess) ? fma(fma(-guess, divisor_, value), reciprocal_, guess) : guess;
      });
    } else if (divisor_ != 1) {
      for_each([&](T& value) { value *= reciprocal_; });
    }
  }

  template <class ForEach>
  __device__ __forceinline__ void divide_and_activate(ForEach for_each) const {
    divide(for_each);
    if (slope_ != 1) for_each([&](T& value) { value = leak(value, value); });
  }

  __device__ __forceinline__ T leak(T value, T sign) const {
    return sign > 0 ? value : value * slope_;
  }

 private:
  T divisor_;
  T reciprocal_;
  T slope_;
  bool is_reciprocal_exact_;
};

// Applies `change` to every element of a register array of any rank.
template <class Array, class Change>
__device__ __forceinline__ void for_each_element(Array& array, Change change) {
  if constexpr (std::is_array_v<Array>) {
#pragma unroll
    for (int i = 0; i < static_cast<int>(std::extent_v<Array>); ++i) {
      for_each_element(array[i], change);
    }
  } else {
    change(array);
  }
}

// The `for_each` that Finisher takes, for a register array.
template <class Array>
__device__ __forceinline__ auto all_of(Array& array) {
  return [&array](auto change) { for_each_element(array, change); };
}

}  // namespace sceneops::correlation_ops
