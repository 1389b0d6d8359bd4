#include "ops/lookup/cpu/tiles.h"

#include "ops/common/cpu/half.h"

namespace sceneops::lookup_ops::cpu {
namespace {

using simd::kLanes;
using simd::Vector;

// The scores of a window's row that lie inside its level, counted from the window's edge.
SCENEOPS_INLINE Span columns_inside(const Lookup& params, const Level& level, int first) {
  return {max(-first, 0), min(level.width - first, params.score_columns())};
}

// Writes those of kCount adjacent pixels to every kTilePixels-th of `scores`.
template <int kCount, class T>
SCENEOPS_INLINE void dot_products(const T* source, const T* targets, int64_t channels, T scale,
                                  T* scores) {
  Vector<T> sums[kCount] = {};
  int64_t channel = 0;
  for (; channel + kLanes<T> <= channels; channel += kLanes<T>) {
    const Vector<T> own = simd::load(source + channel);
    SCENEOPS_UNROLL
    for (int k = 0; k < kCount; ++k) sums[k] += own * simd::load(targets + k * channels + channel);
  }
  SCENEOPS_UNROLL
  for (int64_t k = 0; k < kCount; ++k) {
    T sum = simd::reduce_sum<T>(sums[k]);
    for (int64_t rest = channel; rest < channels; ++rest) {
      sum += source[rest] * targets[k * channels + rest];
    }
    scores[k * kTilePixels] = sum * scale;
  }
}

template <class T>
SCENEOPS_INLINE void compute_scores(const Lookup& params, int64_t pixel, int64_t feature, int count,
                                    T* scores) {
  constexpr int kMost = 5;
  const int64_t channels = params.channels;
  const T* const source = static_cast<const T*>(params.first) + pixel * channels;
  const auto scale = static_cast<T>(params.scale);
  for (int64_t i = 0; i < count;) {
    const T* const targets = static_cast<const T*>(params.features) + (feature + i) * channels;
    if (count - i >= kMost) {
      dot_products<kMost>(source, targets, channels, scale, scores + i * kTilePixels);
      i += kMost;
    } else if (count - i >= 3) {
      dot_products<3>(source, targets, channels, scale, scores + i * kTilePixels);
      i += 3;
    } else {
      dot_products<1>(source, targets, channels, scale, scores + i * kTilePixels);
      ++i;
    }
  }
}

// `scores` is (score rows, score columns, kTilePixels).
template <class Real>
SCENEOPS_INLINE void blend(const LookupParams& params, int64_t image, Span pixels, int level,
                           const Window<Real>* windows, const Real* scores) {
  const int64_t plane = int64_t{params.height} * params.width;
  const int64_t below = params.levels.is_stereo ? 0 : params.score_columns() * kTilePixels;
  for (int first = 0; first < pixels.size(); first += kLanes<Real>) {
    const int count = min(kLanes<Real>, pixels.size() - first);
    Vector<Real> weights[4] = {};
    for (int lane = 0; lane < count; ++lane) {
      // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): a tile has at most kTilePixels.
      const auto& [x, y] = windows[first + lane];
      weights[0][lane] = x.low * y.low;
      weights[1][lane] = x.high * y.low;
      weights[2][lane] = x.low * y.high;
      weights[3][lane] = x.high * y.high;
    }
    int64_t channel = int64_t{level} * params.columns() * params.rows();
    for (int64_t i = 0; i < params.columns(); ++i) {
      for (int64_t j = 0; j < params.rows(); ++j, ++channel) {
        const Real* const corner = scores + (j * params.score_columns() + i) * kTilePixels + first;
        Vector<Real> sums =
            weights[0] * simd::load(corner) + weights[1] * simd::load(corner + kTilePixels);
        if (below != 0) {
          sums += weights[2] * simd::load(corner + below) +
                  weights[3] * simd::load(corner + below + kTilePixels);
        }
        auto* const result = static_cast<Real*>(params.result);
        const int64_t pixel = pixels.begin + first;
        if (params.padded_channels == 0) {
          simd::store_first(result + (image * params.result_channels() + channel) * plane + pixel,
                            sums, count);
          continue;
        }
        for (int lane = 0; lane < count; ++lane) {
          result[(image * plane + pixel + lane) * params.padded_channels + channel] = sums[lane];
        }
      }
    }
  }
}

// target += weight * source
template <class T>
SCENEOPS_INLINE void add_scaled(T* __restrict target, T weight, const T* __restrict source,
                                int count) {
  int i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) {
    simd::store(target + i, simd::load(target + i) + weight * simd::load(source + i));
  }
  for (; i < count; ++i) target[i] += weight * source[i];
}

}  // namespace

template <SimdLevel kLevel, class T>
void Tiles<kLevel, T>::look_up(const LookupParams& params, int64_t image, Span pixels,
                               OpMath<T>* scores) {
  using Real = OpMath<T>;
  const int64_t first_pixel = image * params.height * params.width + pixels.begin;
  for (int index = 0; index < params.levels.count; ++index) {
    const Level level = params.levels[index];
    Window<Real> windows[kTilePixels];
    // Calls visit(slot, the first score's place, their number, where they go) for each row.
    const auto for_each_run = [&](auto visit) __attribute__((always_inline)) {
      for (int slot = 0; slot < pixels.size(); ++slot) {
        const auto& [x, y] = windows[slot];
        const Span inside = columns_inside(params, level, x.first);
        if (inside.size() <= 0) continue;
        const int end = min(level.height - y.first, params.score_rows());
        for (int j = max(-y.first, 0); j < end; ++j) {
          visit(slot, level.place(y.first + j, x.first + inside.begin), inside.size(),
                scores + (int64_t{j} * params.score_columns() + inside.begin) * kTilePixels + slot);
        }
      }
    };
    for (int slot = 0; slot < pixels.size(); ++slot) {
      const int pixel = pixels.begin + slot;
      windows[slot] = params.window<Real>(image, pixel / params.width, pixel % params.width, index);
    }
    __builtin_memset(scores, 0, sizeof(Real) * params.window_scores() * kTilePixels);

    if (params.pyramid != nullptr) {
      const T* const pyramid =
          static_cast<const T*>(params.pyramid) + first_pixel * params.levels.places;
      // Nearly every row misses the cache, so all are asked for first.
      for_each_run([&](int64_t slot, int place, int count, Real* /*row*/) {
        __builtin_prefetch(pyramid + slot * params.levels.places + place);
        __builtin_prefetch(pyramid + slot * params.levels.places + place + count - 1);
      });
      for_each_run([&](int64_t slot, int place, int count, Real* row) {
        const T* const source = pyramid + slot * params.levels.places + place;
        for (int64_t i = 0; i < count; ++i) row[i * kTilePixels] = simd::to_opmath(source[i]);
      });
    } else if constexpr (std::is_same_v<T, Real>) {
      for_each_run([&](int slot, int place, int count, Real* row) {
        const int64_t feature = params.first_feature(image, (pixels.begin + slot) / params.width);
        compute_scores(params, first_pixel + slot, feature + place, count, row);
      });
    }
    blend(params, image, pixels, index, windows, scores);
  }
  for (int slot = 0; slot < pixels.size(); ++slot) {
    for (int channel = params.result_channels(); channel < params.padded_channels; ++channel) {
      static_cast<Real*>(params.result)[(first_pixel + slot) * params.padded_channels + channel] =
          0;
    }
  }
}

template <SimdLevel kLevel, class T>
void Gradients<kLevel, T>::add(const FeatureGradients& params, int64_t pyramid, Span channels) {
  const int64_t count = int64_t{params.width} * (params.levels.is_stereo ? 1 : params.height);
  const auto row_of = [&](const void* rows, int64_t row) {
    return static_cast<T*>(const_cast<void*>(rows)) + row * params.channels + channels.begin;
  };
  for (int64_t pixel = pyramid * count; pixel < (pyramid + 1) * count; ++pixel) {
    const int64_t image = pixel / params.width / params.height;
    const auto row = static_cast<int>(pixel / params.width % params.height);
    const T* grads = static_cast<const T*>(params.grad_scores) +
                     pixel * params.levels.count * params.window_scores();
    if (params.grad_first != nullptr) {
      __builtin_memset(row_of(params.grad_first, pixel), 0, channels.size() * sizeof(T));
    }
    for (int index = 0; index < params.levels.count; ++index) {
      const Level level = params.levels[index];
      const auto [x, y] =
          params.window<T>(image, row, static_cast<int>(pixel % params.width), index);
      const Span inside = columns_inside(params, level, x.first);
      for (int j = 0; j < params.score_rows(); ++j, grads += params.score_columns()) {
        if (!is_inside(y.first + j, level.height)) continue;
        for (int i = inside.begin; i < inside.end; ++i) {
          const int64_t target =
              params.first_feature(image, row) + level.place(y.first + j, x.first + i);
          if (params.grad_first != nullptr) {
            add_scaled(row_of(params.grad_first, pixel), grads[i], row_of(params.features, target),
                       channels.size());
          }
          if (params.grad_features != nullptr) {
            add_scaled(row_of(params.grad_features, target), grads[i], row_of(params.first, pixel),
                       channels.size());
          }
        }
      }
    }
  }
}

template struct Tiles<simd::kLevel, Float16>;
template struct Tiles<simd::kLevel, BFloat16>;
template struct Tiles<simd::kLevel, float>;
template struct Tiles<simd::kLevel, double>;
template struct Gradients<simd::kLevel, float>;
template struct Gradients<simd::kLevel, double>;

}  // namespace sceneops::lookup_ops::cpu
