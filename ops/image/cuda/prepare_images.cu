#include "ops/common/cuda/for_each.cuh"
#include "ops/common/cuda/vector.cuh"
#include "ops/image/kernels.h"

namespace sceneops::image_ops {
namespace {

struct GpuStore {
  // Threads that race here all write the same byte.
  __device__ static void clear(bool* flag) { *flag = false; }

  template <class T>
  __device__ static void write(T* pixel, const OpMath<T> (&colors)[kColors], int64_t channels) {
    if (channels == 8) return store_vector(pixel, widened<T, 8>(colors));
    if (channels == 4) return store_vector(pixel, widened<T, 4>(colors));
#pragma unroll
    for (int i = 0; i < kColors; ++i) pixel[i] = static_cast<T>(colors[i]);
#pragma unroll 1
    for (int64_t i = kColors; i < channels; ++i) pixel[i] = static_cast<T>(0.0F);
  }

  template <class T, int kCount>
  __device__ static Vector<T, kCount> widened(const OpMath<T> (&colors)[kColors]) {
    Vector<T, kCount> values;
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = static_cast<T>(i < kColors ? colors[i] : 0);
    return values;
  }
};

}  // namespace

void prepare(const Gpu& gpu, const PrepareParams& params) {
  dispatch_dtype(params.dtype, [&]<class T>(T) {
    for_each_item(gpu, params.items(), PreparePixel<T, GpuStore>{params});
  });
}

}  // namespace sceneops::image_ops
