// From a stencil's planes to their window sums, and back. A thread takes one position in several
// planes, which share its index arithmetic.

#include "ops/common/cuda/launch.cuh"
#include "ops/correlation/kernels.h"

namespace sceneops::correlation_ops {
namespace {

constexpr int kThreads = 256;
constexpr int kPlanesPerThread = 8;

// for_each_source(y, x, add) calls add(offset) for each element of a source plane that belongs to
// element (y, x) of a target plane.
template <class T, class ForEachSource>
__device__ __forceinline__ void gather_planes(const WindowParams& params, int64_t source_size,
                                              int64_t target_size, int target_width,
                                              ForEachSource for_each_source) {
  const int64_t planes = params.geometry.stencil.images * params.geometry.stencil.shifts();
  const int64_t items = ceil_div(planes, kPlanesPerThread) * target_size;
  for (int64_t item = int64_t{blockIdx.x} * kThreads + threadIdx.x; item < items;
       item += int64_t{gridDim.x} * kThreads) {
    const int64_t first_plane = item / target_size * kPlanesPerThread;
    const int64_t position = item % target_size;
    const T* source = static_cast<const T*>(params.source) + first_plane * source_size;
    T sums[kPlanesPerThread] = {};
    for_each_source(position / target_width, position % target_width, [&](int64_t offset) {
#pragma unroll
      for (int k = 0; k < kPlanesPerThread; ++k) {
        if (first_plane + k < planes) sums[k] += source[k * source_size + offset];
      }
    });
    T* target = static_cast<T*>(params.target) + first_plane * target_size + position;
#pragma unroll
    for (int k = 0; k < kPlanesPerThread; ++k) {
      if (first_plane + k < planes) target[k * target_size] = sums[k];
    }
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads) sum_windows_kernel(const WindowParams params) {
  const Geometry& geometry = params.geometry;
  const Stencil& stencil = geometry.stencil;
  gather_planes<T>(params, stencil.pixels(), geometry.windows(), geometry.columns.count,
                   [&](int row, int column, auto add) {
                     for (int i = 0; i < geometry.rows.taps; ++i) {
                       const int y = geometry.rows.pixel(row, i);
                       if (!is_inside(y, stencil.height)) continue;
                       for (int j = 0; j < geometry.columns.taps; ++j) {
                         const int x = geometry.columns.pixel(column, j);
                         if (is_inside(x, stencil.width)) add(int64_t{y} * stencil.width + x);
                       }
                     }
                   });
}

template <class T>
__global__ void __launch_bounds__(kThreads) spread_windows_kernel(const WindowParams params) {
  const Geometry& geometry = params.geometry;
  gather_planes<T>(params, geometry.windows(), geometry.stencil.pixels(), geometry.stencil.width,
                   [&](int y, int x, auto add) { geometry.for_each_window_on(y, x, add); });
}

void launch_over(const Gpu& gpu, void (*kernel)(WindowParams), const WindowParams& params,
                 int64_t target_size) {
  const int64_t planes = params.geometry.stencil.images * params.geometry.stencil.shifts();
  launch(kernel, gpu, blocks_for(ceil_div(planes, kPlanesPerThread) * target_size, kThreads),
         kThreads, 0, params);
}

}  // namespace

void sum_windows(const Gpu& gpu, const WindowParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    launch_over(gpu, sum_windows_kernel<T>, params, params.geometry.windows());
  });
}

void spread_windows(const Gpu& gpu, const WindowParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    launch_over(gpu, spread_windows_kernel<T>, params, params.geometry.stencil.pixels());
  });
}

}  // namespace sceneops::correlation_ops
