// What all four tiled kernels share: their launch, and the arithmetic after the sums.

#pragma once

#include <cmath>
#include <limits>
#include <type_traits>

#include "ops/common/cuda/launch.cuh"
#include "ops/correlation/cuda/bulk_instructions.cuh"
#include "ops/correlation/cuda/tiling.h"

namespace sceneops::correlation_ops {

// The slots of a chunk, counting the one it shares with the next.
constexpr int kSlots = kChunkSlots + 1;

// Shared memory holds a few barriers, and then the kernel's workspace.
constexpr int kBarrierBytes = 128;

__device__ __forceinline__ CopyBarrier& copy_barrier(int index) {
  return dynamic_shared<CopyBarrier>()[index];
}

template <class T>
__device__ __forceinline__ T* workspace() {
  return dynamic_shared<T>() + kBarrierBytes / sizeof(T);
}

template <class Job>
cudaError_t launch_tiles(void (*kernel)(Job), const Gpu& gpu, int threads, size_t workspace_bytes,
                         const Job& job) {
  const int64_t blocks = job.grid.blocks_per_image();
  if (blocks >= std::numeric_limits<int>::max()) return cudaErrorInvalidConfiguration;
  const int images = job.grid.images();
  const dim3 grid(blocks, min(images, TileGrid::kImagesPerLayer),
                  ceil_div(images, TileGrid::kImagesPerLayer));
  return launch(kernel, gpu, grid, threads, kBarrierBytes + static_cast<int>(workspace_bytes), job);
}

// The last layer of the grid may have blocks past the last image.
__device__ __forceinline__ Tile own_tile(const TileGrid& grid) {
  return grid.tile(blockIdx.x, blockIdx.y + blockIdx.z * TileGrid::kImagesPerLayer);
}

// Calls visit(elements...) at each position of register arrays of one shape, of any rank.
template <class Visit, class Array, class... Others>
__device__ __forceinline__ void zip(Visit visit, Array& array, Others&... others) {
  if constexpr (std::is_array_v<Array>) {
#pragma unroll
    for (int i = 0; i < static_cast<int>(std::extent_v<Array>); ++i)
      zip(visit, array[i], others[i]...);
  } else {
    visit(array, others...);
  }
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

  // These work on register arrays of any rank, so that the options are tested once for all values.
  //
  // Quotients always go to new registers. Sums that were stored as they stand would have to sit in
  // aligned groups like the loaded operands, and so in the same register banks, which slows every
  // second multiply-add.
  template <class Array>
  __device__ __forceinline__ void divide(const Array& sums, Array& quotients) const {
    if (is_reciprocal_exact_) {
      zip([&](T& quotient, T sum) { quotient = sum * reciprocal_; }, quotients, sums);
      return;
    }
    // One correction makes the product with the reciprocal the correctly rounded quotient.
    zip(
        [&](T& quotient, T sum) {
          const T guess = sum * reciprocal_;
          quotient = isfinite(guess) ? fma(fma(-guess, divisor_, sum), reciprocal_, guess) : guess;
        },
        quotients, sums);
  }

  template <class Array>
  __device__ __forceinline__ void activate(Array& values) const {
    if (slope_ != 1) zip([&](T& value) { value = leak(value, value); }, values);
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

}  // namespace sceneops::correlation_ops
