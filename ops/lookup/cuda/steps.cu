// The pooling, the split of float32 and the gradients, whose items are independent.

#include "ops/common/bits.h"
#include "ops/common/cuda/atomics.cuh"
#include "ops/common/cuda/for_each.cuh"
#include "ops/lookup/kernels.h"

namespace sceneops::lookup_ops {
namespace {

template <class Step>
struct OneChannel {
  Step step;

  __device__ __forceinline__ void operator()(int64_t item, int64_t channel) const {
    step(item, channel, channel + 1);
  }
};

// A thread takes one piece of a pixel's features through all of its windows.
template <class T>
struct FeatureGradient : FeatureGradients {
  static constexpr int kValues = kPieceValues<T>;

  __device__ __forceinline__ void operator()(int64_t pixel, int64_t piece) const {
    const int64_t image = pixel / width / height;
    const auto row = static_cast<int>(pixel / width % height);
    const int64_t own = pixel * channels + piece * kValues;
    const int64_t others = first_feature(image, row) * channels + piece * kValues;
    const auto source = load_vector<kValues>(static_cast<const T*>(first) + own);
    const T* grads = static_cast<const T*>(grad_scores) + pixel * levels.count * window_scores();
    Vector<T, kValues> sums{};
    for (int index = 0; index < levels.count; ++index) {
      const Level level = levels[index];
      const auto [x, y] = window<T>(image, row, static_cast<int>(pixel % width), index);
      const Span inside{max(-x.first, 0), min(level.width - x.first, score_columns())};
      for (int j = 0; j < score_rows(); ++j, grads += score_columns()) {
        if (!is_inside(y.first + j, level.height)) continue;
        const int left = level.start + (y.first + j) * level.width + x.first;
#pragma unroll 5
        for (int i = inside.begin; i < inside.end; ++i) {
          const int64_t target = others + int64_t{left + i} * channels;
          const T weight = __ldg(grads + i);
          if (grad_first != nullptr) {
            const auto values = bit_cast<Vector<T, kValues>>(
                __ldg(reinterpret_cast<const uint4*>(static_cast<const T*>(features) + target)));
#pragma unroll
            for (int k = 0; k < kValues; ++k) sums[k] += weight * values[k];
          }
          if (grad_features != nullptr) {
            add_scaled_atomically(static_cast<T*>(grad_features) + target, weight, source);
          }
        }
      }
    }
    if (grad_first != nullptr) store_vector(static_cast<T*>(grad_first) + own, sums);
  }
};

struct SplitValue : SplitParams {
  __device__ __forceinline__ void operator()(int64_t row, int64_t channel) const {
    const float value = channel < channels ? values[row * channels + channel] * scale : 0;
    // Towards zero, since rounding could overflow.
    const __nv_bfloat16 whole = __float2bfloat16_rz(value);
    // An infinity is in the last term alone. Elsewhere it would meet zeros.
    const bool is_finite = is_finite_number(value);
    const float rest = is_finite ? value - static_cast<float>(whole) : 0;
    const __nv_bfloat16 high = is_finite ? whole : __nv_bfloat16{};
    const auto middle = static_cast<__nv_bfloat16>(rest);
    const auto low = static_cast<__nv_bfloat16>(rest - static_cast<float>(middle));
    // The smallest products come first, so that the sum keeps them.
    const __nv_bfloat16 parts[kSplitTerms] = {
        is_left ? low : high,    is_left ? high : low,    middle,
        is_left ? middle : high, is_left ? high : middle, whole};
#pragma unroll
    for (int i = 0; i < kSplitTerms; ++i) {
      static_cast<__nv_bfloat16*>(terms)[(row * kSplitTerms + i) * padded_channels + channel] =
          parts[i];
    }
  }
};

}  // namespace

bool gains_from_split(const Gpu& gpu) {
  // The A100, H100 and B200 multiply bfloat16 some 15 times as fast as float32, and others under 6.
  int device = 0;
  int major = 0;
  int minor = 0;
  check(cudaGetDevice(&device));
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device));
  check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device));
  return (major == 9 || major == 10 || (major == 8 && minor == 0)) && gpu.multiprocessors > 100;
}

void split(const Gpu& gpu, const SplitParams& params) {
  for_each_in_rows(gpu, params.rows, params.padded_channels, SplitValue{params});
}

void spread(const Gpu& gpu, const SpreadParams& params) {
  dispatch_dtype(params.dtype, [&]<class T>(T) {
    const SpreadColumn<T> step{params};
    for_each_item(gpu, step.items(), step);
  });
}

void feature_gradients(const Gpu& gpu, const FeatureGradients& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    for_each_in_rows(gpu, params.pixels(), params.channels / FeatureGradient<T>::kValues,
                     FeatureGradient<T>{params});
  });
}

void pool(const Gpu& gpu, const PoolParams& params) {
  const auto run = [&]<class Step>(const Step& step) {
    for_each_in_rows(gpu, step.items(), params.channels, OneChannel<Step>{step});
  };
  dispatch_dtype(params.dtype, [&]<class T>(T) {
    params.grad_map == nullptr ? run(PoolPlace<T>{params}) : run(UnpoolPixel<T>{params});
  });
}

}  // namespace sceneops::lookup_ops
