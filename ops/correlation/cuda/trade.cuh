// Writes runs of pixels to rows that are not aligned for them. A block's threads first trade their
// pixels through the workspace, so that neighbouring lanes write neighbouring ones.

#pragma once

#include "ops/common/cuda/vector.cuh"
#include "ops/correlation/cuda/tiled.cuh"

namespace sceneops::correlation_ops {

// Where a thread's runs go, one in each of several planes.
template <class T>
struct alignas(16) Outlet {
  T* first;
  int pixels;       // Those of a run that exist, if fewer than all.
  unsigned planes;  // A bit for each run that is wanted.
};

// The whole block calls it. Threads whose runs are neighbours should have neighbouring `place`s.
template <class T, int kPlanes>
__device__ __forceinline__ void trade_and_store(const T (&runs)[kPlanes][kRunPixels], int place,
                                                const Outlet<T>& own, const LatticeView<T>& view) {
  static_assert(sizeof(own) == kOutletBytes);
  const int threads = blockDim.x;
  const int plane_pixels = threads * kRunPixels;
  Outlet<T>* const outlets = workspace<Outlet<T>>();
  T* const values = reinterpret_cast<T*>(outlets + threads);
  __syncthreads();
  outlets[place] = own;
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
    const Outlet<T> outlet = outlets[pixel / kRunPixels];
    const unsigned x = pixel % kRunPixels;
    if (static_cast<int>(x) >= outlet.pixels) continue;
    T* target = outlet.first + x * view.column_stride;
    T column[kPlanes];
#pragma unroll
    for (int plane = 0; plane < kPlanes; ++plane)
      column[plane] = values[plane * plane_pixels + pixel];
#pragma unroll
    for (int plane = 0; plane < kPlanes; ++plane, target = advanced(target, plane_bytes)) {
      // The intrinsic says that the address is global, which the compiler has lost track of.
      if ((outlet.planes >> plane & 1) != 0) __stwb(target, column[plane]);
    }
  }
}

// The place of a thread whose lowest bit is its row in a pair: the upper rows' runs come first.
__device__ __forceinline__ int place_among_row_pairs() {
  return threadIdx.x % 2 * (blockDim.x / 2) + threadIdx.x / 2;
}

}  // namespace sceneops::correlation_ops
