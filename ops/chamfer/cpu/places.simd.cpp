#include "ops/chamfer/cpu/places.h"

#include "ops/chamfer/cpu/lanes.h"

namespace sceneops::chamfer_ops::cpu {
namespace {

constexpr int kPoints = kLanes<float>;
using Words = Vector<uint32_t>;

// Even steps out to the frame's spread, and twice as long ones in each of seven further bands.
template <class T>
SCENEOPS_INLINE Words steps_along(const Curve<T>& curve, int axis, const T (&positions)[kPoints]) {
  const Frame<T>& frame = curve.frame;
  const T unit = frame.spread > 0 ? frame.spread : frame.extent > 0 ? frame.extent : 1;
  const auto [centre, gap_start, gap] = frame.axes[axis];
  const T skipped = gap > unit ? gap - unit : 0;
  float scaled[kPoints];
  for (int first = 0; first < kPoints; first += kLanes<T>) {
    const Vector<T> own = load(positions + first);
    const Vector<T> offsets = own - centre;
    const Vector<T> units = (own > gap_start + gap / 2 ? offsets - skipped : offsets) / unit;
    const auto narrow = __builtin_convertvector(units, Vector<float, kLanes<T>>);
    __builtin_memcpy(scaled + first, &narrow, sizeof(narrow));
  }
  const Vector<float> offsets = load(scaled);
  const auto magnitudes = reinterpret_cast<Words>(offsets) & INT32_MAX;
  const auto reach = reinterpret_cast<Words>(reinterpret_cast<Vector<float>>(magnitudes) + 1);
  const uint32_t middle = 1U << (curve.axis_bits - 1);
  const Words steps = vmin((reach - bits_of(1.F)) >> (27 - curve.axis_bits), Words{} + middle - 1);
  return offsets < 0 ? middle - 1 - steps : middle + steps;
}

// The levels of hilbert_index from `top` down to `bottom`, still as a Gray code.
template <int kDims>
SCENEOPS_INLINE Words gray_digits(Words (&cells)[kDims], int top, int bottom) {
  Words digits{};
  for (int bit = top - 1; bit >= bottom; --bit) {
    const uint32_t lower = (1U << bit) - 1;
    SCENEOPS_UNROLL
    for (int axis = 0; axis < kDims; ++axis) {
      const Words is_high = cells[axis] >> bit & 1;
      const Words exchanged = (cells[0] ^ cells[axis]) & lower & (is_high - 1);
      cells[0] ^= exchanged | (lower & (0 - is_high));
      cells[axis] ^= exchanged;
      digits = digits << 1 | is_high;
    }
  }
  return digits;
}

SCENEOPS_INLINE Words from_gray(Words digits) {
  SCENEOPS_UNROLL
  for (int shift = 1; shift < 32; shift *= 2) digits ^= digits >> shift;
  return digits;
}

template <class T, int kDims>
void place_in(const Curve<T> curve, Item* items, int count) {
  const Item index_mask = (Item{1} << curve.index_bits) - 1;
  // A place takes two words.
  const int low_levels = curve.axis_bits / 2;
  const int low_bits = kDims * low_levels;
  for (int first = 0; first < count; first += kPoints) {
    const int size = min(count - first, kPoints);
    T positions[kDims][kPoints] = {};
    for (int i = 0; i < size; ++i) {
      const T* point = curve.points + (items[first + i] & index_mask) * kDims;
      SCENEOPS_UNROLL
      for (int axis = 0; axis < kDims; ++axis) positions[axis][i] = point[axis];
    }
    Words cells[kDims];
    SCENEOPS_UNROLL
    for (int axis = 0; axis < kDims; ++axis)
      cells[axis] = steps_along(curve, axis, positions[axis]);
    const Words high = from_gray(gray_digits(cells, curve.axis_bits, low_levels));
    const Words low = from_gray(gray_digits(cells, low_levels, 0) ^ (high & 1) << (low_bits - 1));
    for (int i = 0; i < size; ++i) {
      const Item place = Item{high[i]} << low_bits | low[i];
      items[first + i] = place << curve.index_bits | (items[first + i] & index_mask);
    }
  }
}

}  // namespace

template <SimdLevel kLevel, class T>
void place_for(const Curve<T>& curve, Item* items, int count) {
  if (curve.dims == 3) return place_in<T, 3>(curve, items, count);
  if (curve.dims == 2) return place_in<T, 2>(curve, items, count);
  place_in<T, 1>(curve, items, count);
}

template void place_for<simd::kLevel, float>(const Curve<float>&, Item*, int);
template void place_for<simd::kLevel, double>(const Curve<double>&, Item*, int);

}  // namespace sceneops::chamfer_ops::cpu
