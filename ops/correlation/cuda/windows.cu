// From a stencil's planes to their window sums, and back. A thread takes one position in several
// planes, which share its index arithmetic.

#include "ops/common/cuda/for_each.cuh"
#include "ops/correlation/kernels.h"

namespace sceneops::correlation_ops {
namespace {

constexpr int kPlanesPerThread = 8;

// Both directions are gathers: a window sums its pixels, and a pixel sums its windows.
template <class T, bool kIsForward>
struct GatherPlanes : WindowParams {
  SCENEOPS_INLINE int64_t planes() const {
    return geometry.stencil.images * geometry.stencil.shifts();
  }
  SCENEOPS_INLINE int64_t plane_size(bool of_windows) const {
    return of_windows ? geometry.windows() : geometry.stencil.pixels();
  }

  __device__ __forceinline__ void operator()(int64_t item) const {
    const int64_t source_size = plane_size(!kIsForward);
    const int64_t target_size = plane_size(kIsForward);
    const int width = kIsForward ? geometry.columns.count : geometry.stencil.width;
    const int64_t first_plane = item / target_size * kPlanesPerThread;
    const int64_t position = item % target_size;
    const T* input = static_cast<const T*>(source) + first_plane * source_size;
    T sums[kPlanesPerThread] = {};
    const auto add = [&](int64_t offset) {
#pragma unroll
      for (int k = 0; k < kPlanesPerThread; ++k) {
        if (first_plane + k < planes()) sums[k] += input[k * source_size + offset];
      }
    };
    if constexpr (kIsForward) {
      for_each_pixel_in(position / width, position % width, add);
    } else {
      geometry.for_each_window_on(position / width, position % width, add);
    }
    T* output = static_cast<T*>(target) + first_plane * target_size + position;
#pragma unroll
    for (int k = 0; k < kPlanesPerThread; ++k) {
      if (first_plane + k < planes()) output[k * target_size] = sums[k];
    }
  }

  template <class Visit>
  __device__ __forceinline__ void for_each_pixel_in(int row, int column, Visit visit) const {
    const Stencil& stencil = geometry.stencil;
    for (int i = 0; i < geometry.rows.taps; ++i) {
      const int y = geometry.rows.pixel(row, i);
      if (!is_inside(y, stencil.height)) continue;
      for (int j = 0; j < geometry.columns.taps; ++j) {
        const int x = geometry.columns.pixel(column, j);
        if (is_inside(x, stencil.width)) visit(int64_t{y} * stencil.width + x);
      }
    }
  }
};

template <bool kIsForward>
void gather_planes(const Gpu& gpu, const WindowParams& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    const GatherPlanes<T, kIsForward> step{params};
    for_each_item(gpu, ceil_div(step.planes(), kPlanesPerThread) * step.plane_size(kIsForward),
                  step);
  });
}

}  // namespace

void sum_windows(const Gpu& gpu, const WindowParams& params) {
  gather_planes</*kIsForward=*/true>(gpu, params);
}

void spread_windows(const Gpu& gpu, const WindowParams& params) {
  gather_planes</*kIsForward=*/false>(gpu, params);
}

}  // namespace sceneops::correlation_ops
