#include "ops/common/spatial/cpu/hilbert_keys.h"

#include "ops/common/cpu/simd.h"

namespace sceneops::spatial::cpu {
namespace {

using namespace simd;

constexpr int kPoints = kLanes<float>;
using Words = Vector<uint32_t>;

// Quantizer::cell_along in each lane.
template <class T>
SCENEOPS_INLINE Words cells_along(const KeyParams<T>& params, int axis,
                                  const T (&positions)[kPoints]) {
  const T unit = params.quantizer.scale();
  const auto [centre, gap_start, gap] = params.quantizer.axes[axis];
  const T skipped = gap > unit ? gap - unit : 0;
  float scaled[kPoints];
  for (int first = 0; first < kPoints; first += kLanes<T>) {
    const Vector<T> own = load(positions + first);
    const Vector<T> offsets = own - centre;
    const Vector<T> units = (own > gap_start + gap / 2 ? offsets - skipped : offsets) / unit;
    simd::store(scaled + first, __builtin_convertvector(units, Vector<float, kLanes<T>>));
  }
  const Vector<float> offsets = load(scaled);
  const auto magnitudes = reinterpret_cast<Words>(offsets) & INT32_MAX;
  const auto shifted = reinterpret_cast<Words>(reinterpret_cast<Vector<float>>(magnitudes) + 1);
  const uint32_t middle = 1U << (params.axis_bits - 1);
  const Words steps =
      vmin((shifted - bits_of(1.F)) >> (27 - params.axis_bits), Words{} + middle - 1);
  return offsets < 0 ? middle - 1 - steps : middle + steps;
}

template <class T, int kDims>
void write_keys(const KeyParams<T> params, Item* items, int count) {
  const Item index_mask = (Item{1} << params.index_bits) - 1;
  for (int first = 0; first < count; first += kPoints) {
    const int size = min(count - first, kPoints);
    T positions[kDims][kPoints] = {};
    for (int i = 0; i < size; ++i) {
      const T* point = params.points + (items[first + i] & index_mask) * kDims;
      SCENEOPS_UNROLL
      for (int axis = 0; axis < kDims; ++axis) positions[axis][i] = point[axis];
    }
    Words cells[kDims];
    SCENEOPS_UNROLL
    for (int axis = 0; axis < kDims; ++axis)
      cells[axis] = cells_along(params, axis, positions[axis]);
    const HilbertHalves<Words> keys = hilbert_halves(cells, params.axis_bits);
    for (int i = 0; i < size; ++i) {
      const Item key = Item{keys.high[i]} << keys.low_bits | keys.low[i];
      items[first + i] = key << params.index_bits | (items[first + i] & index_mask);
    }
  }
}

}  // namespace

template <SimdLevel kLevel, class T>
void hilbert_keys(const KeyParams<T>& params, Item* items, int count) {
  if (params.dims == 3) return write_keys<T, 3>(params, items, count);
  if (params.dims == 2) return write_keys<T, 2>(params, items, count);
  write_keys<T, 1>(params, items, count);
}

template void hilbert_keys<simd::kLevel, float>(const KeyParams<float>&, Item*, int);
template void hilbert_keys<simd::kLevel, double>(const KeyParams<double>&, Item*, int);

}  // namespace sceneops::spatial::cpu
