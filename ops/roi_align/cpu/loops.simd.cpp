#include "ops/roi_align/cpu/loops.h"

#include <utility>

#include "ops/common/cpu/half.h"
#include "ops/common/cpu/simd.h"

namespace sceneops::roi_align_ops {
namespace {

using simd::kLanes;
using simd::Vector;

// So many planes share a tap's bookkeeping, and do not yet crowd a cache set.
constexpr int kPlanesAtOnce = 4;

// The channels that one pass over the taps serves: kCount values, each a vector or a number.
template <class T, class Value, int kCount>
struct Channels {
  Value values[kCount] = {};

  // `stride` separates the values.
  template <class Pixel>
  static SCENEOPS_INLINE Channels load(const Pixel* source, int64_t stride) {
    Channels loaded;
    for (int i = 0; i < kCount; ++i) {
      if constexpr (std::is_same_v<Value, T>) {
        loaded.values[i] = simd::to_opmath(source[i * stride]);
      } else {
        loaded.values[i] = simd::load_opmath<kLanes<T>>(source + i * stride);
      }
    }
    return loaded;
  }

  SCENEOPS_INLINE void store(T* target, int64_t stride) const {
    for (int i = 0; i < kCount; ++i) {
      const Value value = values[i];
      __builtin_memcpy(target + i * stride, &value, sizeof(Value));
    }
  }

  SCENEOPS_INLINE void add(T weight, const Channels& other) {
    for (int i = 0; i < kCount; ++i) values[i] += weight * other.values[i];
  }
};

template <class T>
using Block = Channels<T, Vector<T>, kBlockBytes / simd::kBytes>;

// How the bins lie: the steps between a bin's values, and between bins.
struct BinLayout {
  int64_t value_stride;
  int64_t bin_stride;
};

// Pools one column of bins. Where kTaps is not 0 it is their number of taps across, which then stay
// in registers. The structures come by value, so that no store can be taken to change them.
template <class Values, int kTaps, class T, class Pixel>
SCENEOPS_INLINE void pool_column(RoiTaps<T> roi, const Tap<T>* across, int64_t taps,
                                 Planes<const Pixel> planes, int64_t value_stride, T* bins,
                                 BinLayout layout) {
  const auto offset_of = [&](int64_t x) {
    return (across[x].pixel - planes.left) * planes.column_stride;
  };
  int64_t offsets[max(kTaps, 1)] = {};
  T weights[max(kTaps, 1)] = {};
  for (int x = 0; x < kTaps; ++x) {
    offsets[x] = offset_of(x);
    weights[x] = across[x].weight;
  }
  const Tap<T>* y = roi.taps + roi.row_starts[0];
  for (int row = 0; row < roi.pooled_height; ++row) {
    Values sum;
    for (const Tap<T>* const last = roi.taps + roi.row_starts[row + 1]; y != last; ++y) {
      const Pixel* const line = planes.data + (y->pixel - planes.top) * planes.row_stride;
      Values line_sum;
      SCENEOPS_UNROLL
      for (int x = 0; x < kTaps; ++x) {
        line_sum.add(weights[x], Values::load(line + offsets[x], value_stride));
      }
      for (int64_t x = 0; kTaps == 0 && x < taps; ++x) {
        line_sum.add(across[x].weight, Values::load(line + offset_of(x), value_stride));
      }
      sum.add(y->weight, line_sum);
    }
    sum.store(bins, layout.value_stride);
    bins += roi.pooled_width * layout.bin_stride;
  }
}

template <class Values, class T, class Pixel>
SCENEOPS_INLINE void pool(RoiTaps<T> roi, Planes<const Pixel> planes, int64_t value_stride, T* bins,
                          BinLayout layout) {
  for (int column = 0; column < roi.pooled_width; ++column, bins += layout.bin_stride) {
    const Tap<T>* const across = roi.taps + roi.column_starts[column];
    const int64_t taps = roi.column_starts[column + 1] - roi.column_starts[column];
    // The usual two samples a bin give these counts.
    if (taps == 2) {
      pool_column<Values, 2>(roi, across, taps, planes, value_stride, bins, layout);
    } else if (taps == 3) {
      pool_column<Values, 3>(roi, across, taps, planes, value_stride, bins, layout);
    } else if (taps == 4) {
      pool_column<Values, 4>(roi, across, taps, planes, value_stride, bins, layout);
    } else {
      pool_column<Values, 0>(roi, across, taps, planes, value_stride, bins, layout);
    }
  }
}

template <class Values, class T>
void spread(RoiTaps<T> roi, const T* bins, BinLayout layout, Span rows, Planes<T> planes,
            int64_t value_stride) {
  for (int row = 0; row < roi.pooled_height; ++row) {
    const int64_t last_y = roi.row_starts[row + 1];
    for (int column = 0; column < roi.pooled_width; ++column, bins += layout.bin_stride) {
      const Tap<T>* const first_x = roi.taps + roi.column_starts[column];
      const Tap<T>* const last_x = roi.taps + roi.column_starts[column + 1];
      const Values bin = Values::load(bins, layout.value_stride);
      for (int64_t y = roi.row_starts[row]; y != last_y; ++y) {
        const Tap<T> row_tap = roi.taps[y];
        if (!is_inside(row_tap.pixel - rows.begin, rows.size())) continue;
        T* const line = planes.data + (row_tap.pixel - planes.top) * planes.row_stride;
        for (const Tap<T>* x = first_x; x != last_x; ++x) {
          T* const pixel = line + (x->pixel - planes.left) * planes.column_stride;
          Values sum = Values::load(pixel, value_stride);
          sum.add(row_tap.weight * x->weight, bin);
          sum.store(pixel, value_stride);
        }
      }
    }
  }
}

template <class T, class Pixel>
void pool_block(const RoiTaps<T>& roi, const Planes<const Pixel>& planes, T* bins) {
  pool<Block<T>>(roi, planes, kLanes<T>, bins, {kLanes<T>, kBlockChannels<T>});
}

template <class T>
void spread_block(const RoiTaps<T>& roi, const T* bins, Span rows, const Planes<T>& planes) {
  spread<Block<T>>(roi, bins, {kLanes<T>, kBlockChannels<T>}, rows, planes, kLanes<T>);
}

// Calls run(Channels of numbers, their first channel, their planes) until all channels are served.
template <class T, class Pixel, class Run>
SCENEOPS_INLINE void for_each_group(const Planes<Pixel>& planes, int64_t channels, Run run) {
  for (int64_t channel = 0; channel < channels;) {
    Planes<Pixel> group = planes;
    group.data += channel * planes.channel_stride;
    if (channels - channel >= kPlanesAtOnce) {
      run(Channels<T, T, kPlanesAtOnce>(), channel, group);
      channel += kPlanesAtOnce;
    } else {
      run(Channels<T, T, 1>(), channel++, group);
    }
  }
}

template <class T, class Pixel>
void pool_planes(const RoiTaps<T>& roi, const Planes<const Pixel>& planes, int64_t channels,
                 T* bins) {
  const int count = roi.pooled_height * roi.pooled_width;
  for_each_group<T>(planes, channels, [&](auto values, int64_t channel, const auto& group) {
    pool<decltype(values)>(roi, group, group.channel_stride, bins + channel * count, {count, 1});
  });
}

template <class T>
void spread_planes(const RoiTaps<T>& roi, const T* bins, int64_t channels, Span rows,
                   const Planes<T>& planes) {
  const int count = roi.pooled_height * roi.pooled_width;
  for_each_group<T>(planes, channels, [&](auto values, int64_t channel, const auto& group) {
    spread<decltype(values)>(roi, bins + channel * count, {count, 1}, rows, group,
                             group.channel_stride);
  });
}

// Interleaves the lanes of two vectors from kFirst on. It compiles to a shuffle.
template <int kFirst, class V, int... kLane>
SCENEOPS_INLINE V zip(V a, V b, std::integer_sequence<int, kLane...> /*lanes*/) {
  return V{(kLane % 2 == 0 ? a : b)[kFirst + kLane / 2]...};
}

// Each round of zips rotates the bits of (row, lane) by one place.
template <class T, class Pixel>
SCENEOPS_INLINE void transpose_square(const Pixel* source, int64_t source_stride, T* target,
                                      int64_t target_stride) {
  constexpr int kSide = kLanes<T>;
  constexpr std::make_integer_sequence<int, kSide> kEachLane{};
  Vector<T> rows[kSide];
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) rows[i] = simd::load_opmath<kSide>(source + i * source_stride);
#pragma GCC unroll 4
  for (int round = 0; round < __builtin_ctz(kSide); ++round) {
    Vector<T> zipped[kSide];
#pragma GCC unroll 8
    for (int i = 0; i < kSide / 2; ++i) {
      zipped[2 * i] = zip<0>(rows[i], rows[i + kSide / 2], kEachLane);
      zipped[2 * i + 1] = zip<kSide / 2>(rows[i], rows[i + kSide / 2], kEachLane);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kSide; ++i) rows[i] = zipped[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) simd::store(target + i * target_stride, rows[i]);
}

template <class T, class Pixel>
void transpose(const Pixel* source, int64_t source_stride, int64_t source_step, int rows,
               int columns, T* target, int64_t target_stride) {
  constexpr int kSide = kLanes<T>;
  if (source_step != 1 || rows < kSide || columns < kSide) {
    for (int j = 0; j < columns; ++j) {
      for (int i = 0; i < rows; ++i) {
        target[j * target_stride + i] =
            simd::to_opmath(source[i * source_stride + j * source_step]);
      }
    }
    return;
  }
  // The last square along each side overlaps the one before.
  for (int column = 0; column < columns; column += kSide) {
    const int j = min(column, columns - kSide);
    for (int row = 0; row < rows; row += kSide) {
      const int i = min(row, rows - kSide);
      transpose_square(source + i * source_stride + j, source_stride,
                       target + j * target_stride + i, target_stride);
    }
  }
}

}  // namespace

template <SimdLevel kLevel, class Pixel>
Loops<Pixel> loops_for() {
  using T = OpMath<Pixel>;
  return {pool_block<T, Pixel>, pool_planes<T, Pixel>, spread_block<T>, spread_planes<T>,
          transpose<T, Pixel>};
}

template Loops<Float16> loops_for<simd::kLevel, Float16>();
template Loops<BFloat16> loops_for<simd::kLevel, BFloat16>();
template Loops<float> loops_for<simd::kLevel, float>();
template Loops<double> loops_for<simd::kLevel, double>();

}  // namespace sceneops::roi_align_ops
