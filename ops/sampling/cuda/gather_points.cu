// A thread takes a slice of the channels at one value. Its neighbours have the next values, so only
// the accesses to the features are scattered.

#include "ops/common/cuda/atomics.cuh"
#include "ops/common/cuda/for_each.cuh"
#include "ops/sampling/kernels.h"

namespace sceneops::sampling_ops {
namespace cuda {
namespace {

constexpr int kSliceChannels = 16;

struct Slice {
  __device__ __forceinline__ Slice(const LinkParams& params, int64_t item) {
    const int64_t slices = ceil_div(params.channels, kSliceChannels);
    const int64_t row = item / params.count;
    const int64_t value = item - row * params.count;
    cloud = row / slices;
    channel = (row - cloud * slices) * kSliceChannels;
    channels = static_cast<int>(min<int64_t>(params.channels - channel, kSliceChannels));
    first_tap = (cloud * params.count + value) * params.taps;
    first_value = (cloud * params.channels + channel) * params.count + value;
  }

  // Calls run(its features, weight) for each point.
  template <class T, class Run>
  __device__ __forceinline__ void for_each_tap(const LinkParams& params, Run run) const {
#pragma unroll 1
    for (int64_t tap = first_tap; tap < first_tap + params.taps; ++tap) {
      const int64_t point = params.point_at(tap);
      if (point >= 0) {
        run(params.features.at<T>(cloud, channel, 0, point), params.weight_at<OpMath<T>>(tap));
      }
    }
  }

  int64_t cloud;
  int64_t channel;
  int channels;
  int64_t first_tap;
  int64_t first_value;
};

template <class T, int kWidth>
struct Blend : LinkParams {
  __device__ __forceinline__ void operator()(int64_t item) const {
    const Slice slice(*this, item);
    OpMath<T> sums[kSliceChannels] = {};
    slice.for_each_tap<T>(*this, [&](const T* source, OpMath<T> weight) {
      Vector<T, kWidth> loaded[kSliceChannels / kWidth] = {};
#pragma unroll
      for (int i = 0; i < kSliceChannels; i += kWidth) {
        if (i >= slice.channels) continue;
        loaded[i / kWidth] =
            load_vector<kWidth>(source + (kWidth > 1 ? i : i * features.channel_stride));
      }
#pragma unroll
      for (int i = 0; i < kSliceChannels; ++i) {
        sums[i] += weight * static_cast<OpMath<T>>(loaded[i / kWidth][i % kWidth]);
      }
    });
    T* target = static_cast<T*>(values) + slice.first_value;
#pragma unroll
    for (int i = 0; i < kSliceChannels; ++i, target += count) {
      if (i < slice.channels) *target = static_cast<T>(sums[i]);
    }
  }
};

template <class T, int kWidth>
struct Spread : LinkParams {
  __device__ __forceinline__ void operator()(int64_t item) const {
    const Slice slice(*this, item);
    Vector<float, kWidth> terms[kSliceChannels / kWidth];
    const T* source = static_cast<const T*>(values) + slice.first_value;
#pragma unroll
    for (int i = 0; i < kSliceChannels; ++i, source += count) {
      terms[i / kWidth][i % kWidth] = i < slice.channels ? static_cast<float>(*source) : 0;
    }
    slice.for_each_tap<float>(*this, [&](float* target, float weight) {
#pragma unroll
      for (int i = 0; i < kSliceChannels; i += kWidth) {
        if (i >= slice.channels) continue;
        add_scaled_atomically(target + (kWidth > 1 ? i : i * features.channel_stride), weight,
                              terms[i / kWidth]);
      }
    });
  }
};

template <template <class, int> class Step, class T>
void for_each_slice(const Gpu& gpu, const LinkParams& params) {
  const int64_t items = params.batch * ceil_div(params.channels, kSliceChannels) * params.count;
  if (params.is_packed) return for_each_item(gpu, items, Step<T, kPackedChannels>{params});
  for_each_item(gpu, items, Step<T, 1>{params});
}

}  // namespace
}  // namespace cuda

void blend(const Gpu& gpu, const LinkParams& params) {
  dispatch_dtype(params.dtype,
                 [&]<class T>(T) { cuda::for_each_slice<cuda::Blend, T>(gpu, params); });
}

void spread(const Gpu& gpu, const LinkParams& params) {
  const auto run = [&]<class T>(T) { cuda::for_each_slice<cuda::Spread, T>(gpu, params); };
  is_half(params.dtype) ? dispatch_half(params.dtype, run) : run(float{});
}

}  // namespace sceneops::sampling_ops
