// The vector loops of the CPU correlation. Their vectors run along a row, with several shifts
// (forward) or channels (backward) summed in registers at once.

#include "ops/correlation/cpu/loops.h"

#include "ops/common/cpu/simd.h"

namespace sceneops::correlation_ops {
namespace {

using simd::kLanes;
using simd::Vector;

// Enough sums to hide the latency of two FMA units, and few enough for sixteen registers.
constexpr int kMaxShiftsAtOnce = 9;

// Adds features times `second` at each shift. kIsDense says that the step is 1.
template <class T, int kShifts, bool kIsDense>
SCENEOPS_INLINE void add_products(Vector<T> (&sums)[kShifts], Vector<T> features, const T* second,
                                  int64_t step) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  // Unaligned loads are the limit here, so only every fourth shift is loaded. The three between two
  // loads are shuffled out of them.
  if constexpr (kIsDense && sizeof(T) == sizeof(float) && kShifts % 4 == 1) {
    auto low = reinterpret_cast<__m256i>(simd::load(second));
#pragma GCC unroll 4
    for (int v = 0; v + 4 < kShifts; v += 4) {
      const auto high = reinterpret_cast<__m256i>(simd::load(second + v + 4));
      sums[v] += features * reinterpret_cast<Vector<T>>(low);
      sums[v + 1] += features * reinterpret_cast<Vector<T>>(_mm256_alignr_epi8(high, low, 4));
      sums[v + 2] += features * reinterpret_cast<Vector<T>>(_mm256_alignr_epi8(high, low, 8));
      sums[v + 3] += features * reinterpret_cast<Vector<T>>(_mm256_alignr_epi8(high, low, 12));
      low = high;
    }
    sums[kShifts - 1] += features * reinterpret_cast<Vector<T>>(low);
    return;
  }
#endif
#pragma GCC unroll 16
  for (int v = 0; v < kShifts; ++v) sums[v] += features * simd::load(second + v * step);
}

template <class T, int kShifts, bool kIsDense>
void correlate_shifts(const RowCorrelation<T>& row, int first_shift, int shifts) {
  if constexpr (kShifts > 1) {
    if (shifts < kShifts)
      return correlate_shifts<T, kShifts - 1, kIsDense>(row, first_shift, shifts);
  }
  const int64_t step = kIsDense ? 1 : row.step;
  for (int x = 0; x < row.width; x += kLanes<T>) {
    Vector<T> sums[kShifts] = {};
    const T* first = row.first + x;
    const T* second = row.second + x + first_shift * step;
    for (int channel = 0; channel < row.channels; ++channel) {
      add_products<T, kShifts, kIsDense>(sums, simd::load(first), second, step);
      first += row.pitch;
      second += row.pitch;
    }
#pragma GCC unroll 16
    for (int v = 0; v < kShifts; ++v) {
      Vector<T> value = sums[v];
      if (row.divisor != 1) value /= row.divisor;
      if (row.negative_slope != 1) value = value > 0 ? value : value * row.negative_slope;
      simd::store_first(row.output + (first_shift + v) * row.output_pitch + x, value,
                        row.width - x);
    }
  }
}

template <class T>
void correlate_row(const RowCorrelation<T>& row) {
  const int group = ceil_div(row.shifts, ceil_div(row.shifts, kMaxShiftsAtOnce));
  for (int shift = 0; shift < row.shifts; shift += group) {
    const auto correlate = row.step == 1 ? correlate_shifts<T, kMaxShiftsAtOnce, true>
                                         : correlate_shifts<T, kMaxShiftsAtOnce, false>;
    correlate(row, shift, min(group, row.shifts - shift));
  }
}

template <class T>
void blend_row(const RowBlend<T>& row) {
  for (int first_channel = 0; first_channel < row.channels; first_channel += kPackedChannels) {
    for (int x = 0; x < row.width; x += kLanes<T>) {
      Vector<T> sums[kPackedChannels] = {};
      const int64_t offset = first_channel * row.pitch + x;
      for (int64_t term = 0; term < row.terms; ++term) {
        const Vector<T> weight = simd::load(row.weights + term * row.pitch + x);
        const T* source = row.sources[term] + offset;
#pragma GCC unroll 16
        for (int c = 0; c < kPackedChannels; ++c) {
          sums[c] += weight * simd::load(source + c * row.pitch);
        }
      }
#pragma GCC unroll 16
      for (int c = 0; c < kPackedChannels; ++c) {
        if (first_channel + c >= row.channels) break;
        simd::store_first(row.output + (first_channel + c) * row.output_pitch + x,
                          row.divisor != 1 ? sums[c] / row.divisor : sums[c], row.width - x);
      }
    }
  }
}

template <class T>
T dot(const T* a, const T* b, int64_t count) {
  T sum = 0;
  int64_t i = 0;
  if (count >= kLanes<T>) {
    Vector<T> sums = {};
    for (; i + kLanes<T> <= count; i += kLanes<T>) sums += simd::load(a + i) * simd::load(b + i);
    sum = simd::reduce_sum<T>(sums);
  }
  for (; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

template <class T>
void add_scaled(T* __restrict sums, T weight, const T* __restrict values, int64_t count) {
  for (int64_t i = 0; i < count; ++i) sums[i] += weight * values[i];
}

}  // namespace

template <SimdLevel kLevel, class T>
CorrelationLoops<T> correlation_loops_for() {
  return {correlate_row<T>, blend_row<T>, dot<T>, add_scaled<T>};
}

template CorrelationLoops<float> correlation_loops_for<simd::kLevel, float>();
template CorrelationLoops<double> correlation_loops_for<simd::kLevel, double>();

}  // namespace sceneops::correlation_ops
