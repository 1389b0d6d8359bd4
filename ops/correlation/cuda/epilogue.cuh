// What the tiled kernels do after their sums: the division and leaky ReLU, and a store that is
// staged through shared memory.

#pragma once

#include <cmath>

#include "ops/common/cuda/vector.cuh"
#include "ops/correlation/cuda/tiled.cuh"

namespace sceneops::correlation_ops {

template <class T>
class EpilogueOp {
 public:
  explicit EpilogueOp(const Epilogue& epilogue)
      : divisor_(static_cast<T>(epilogue.divisor)),
        reciprocal_(1 / divisor_),
        slope_(static_cast<T>(epilogue.negative_slope)) {
    int exponent = 0;
    is_reciprocal_exact_ = std::frexp(divisor_, &exponent) == T{0.5};
  }

  // These work on register arrays of any rank, so that the options are tested once for all values.
  //
  // Quotients always go to new registers. A vector store needs aligned registers, so sums that were
  // stored directly would share register banks with the loaded operands, and every second FMA would
  // stall.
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

// Where a thread's runs go, one in each of several planes.
template <class T>
struct alignas(16) RunTarget {
  T* first;
  int pixels;       // From the start of the run to the end of the row.
  unsigned planes;  // A bit for each run that is wanted.
};

// For rows that are not aligned for vector stores: the runs go through shared memory, so that
// neighbouring lanes write neighbouring pixels. The whole block calls it. Threads whose runs are
// neighbours should have neighbouring `place`s.
template <class T, int kPlanes>
__device__ __forceinline__ void store_through_shared(const T (&runs)[kPlanes][kRunPixels],
                                                     int place, const RunTarget<T>& own,
                                                     const LatticeView<T>& view) {
  static_assert(sizeof(own) == kRunTargetBytes);
  const int threads = blockDim.x;
  const int plane_pixels = threads * kRunPixels;
  RunTarget<T>* const targets = shared_data<RunTarget<T>>();
  T* const values = reinterpret_cast<T*>(targets + threads);
  __syncthreads();
  targets[place] = own;
#pragma unroll
  for (int plane = 0; plane < kPlanes; ++plane) {
    const T(&run)[kRunPixels] = runs[plane];
    store_vector(values + plane * plane_pixels + place * kRunPixels,
                 Vector<T, kRunPixels>{run[0], run[1], run[2], run[3]});
  }
  __syncthreads();
  const int64_t plane_bytes = view.channel_stride * int{sizeof(T)};
#pragma unroll 1
  for (unsigned pixel = threadIdx.x; pixel < plane_pixels; pixel += threads) {
    const RunTarget<T> run_target = targets[pixel / kRunPixels];
    const unsigned x = pixel % kRunPixels;
    if (static_cast<int>(x) >= run_target.pixels) continue;
    T* target = run_target.first + x * view.column_stride;
    T column[kPlanes];
#pragma unroll
    for (int plane = 0; plane < kPlanes; ++plane)
      column[plane] = values[plane * plane_pixels + pixel];
#pragma unroll
    for (int plane = 0; plane < kPlanes; ++plane, target = advanced(target, plane_bytes)) {
      // The intrinsic says that the address is global, which the compiler has lost track of.
      if ((run_target.planes >> plane & 1) != 0) __stwb(target, column[plane]);
    }
  }
}

// The place of a thread whose lowest bit is its row in a pair: the upper rows' runs come first.
__device__ __forceinline__ int place_among_row_pairs() {
  return threadIdx.x % 2 * (blockDim.x / 2) + threadIdx.x / 2;
}

}  // namespace sceneops::correlation_ops
