#include "ops/chamfer/cpu/order.h"

#include <algorithm>
#include <numeric>

#include "ops/chamfer/cpu/places.h"
#include "ops/common/cpu/radix_sort.h"

namespace sceneops::chamfer_ops::cpu {
namespace {

// point(i) gives the coordinates of one of `count` points.
template <class T, class Point>
Frame<T> frame_of(const Point& point, int count, int dims) {
  Frame<T> frame;
  for (int axis = 0; axis < dims; ++axis) {
    T samples[kSamples];
    for (int i = 0; i < kSamples; ++i) {
      samples[i] = finite_or_zero(point(sample_index(i, count))[axis]);
    }
    std::sort(samples, samples + kSamples);
    frame.add_axis(axis, [&](int rank) { return samples[rank]; });
  }
  return frame;
}

// So many that a cell holds a point or two, even if the points lie on a surface.
int axis_bits_for(int count, int dims, int index_bits) {
  constexpr int kBitsForBands = 4;
  const int for_bulk = dims == 1 ? bit_width(count) : bit_width(count) / 2 - 1;
  return std::clamp(kBitsForBands + for_bulk, 5, min((63 - index_bits) / dims, 27));
}

}  // namespace

template <class T>
CurveOrder<T>::CurveOrder(const T* points, int length, int dims)
    : points_(points),
      dims_(dims),
      index_bits_(bit_width(length - 1)),
      items_(std::make_unique_for_overwrite<Item[]>(length)) {
  constexpr int kRounds = 3;
  std::iota(items_.get(), items_.get() + length, 0);
  sort(items_.get(), std::make_unique_for_overwrite<Item[]>(length).get(), length, kRounds);
}

template <class T>
void CurveOrder<T>::sort(Item* items, Item* spare, int count, int rounds_left) const {
  const auto point = [&](int slot) { return points_ + int64_t{index_of(items[slot])} * dims_; };
  const Curve<T> curve{points_, dims_, frame_of<T>(point, count, dims_),
                       axis_bits_for(count, dims_, index_bits_), index_bits_};
  parallel_ranges(count, 8, [&](int64_t begin, int64_t end) {
    place_kernel<T>()(curve, items + begin, static_cast<int>(end - begin));
  });
  const auto share_a_cell = [&](int slot, int other) {
    return (items[slot] ^ items[other]) >> index_bits_ == 0;
  };
  const auto end_of_cell = [&](int first) {
    int end = first + 1;
    while (end < count && share_a_cell(first, end)) ++end;
    return end;
  };
  if (end_of_cell(0) == count) return;

  const auto sorted =
      sort_by_bits(std::span(items, count), spare, bits_from(index_bits_, dims_ * curve.axis_bits));
  if (sorted.data() != items) std::ranges::copy(sorted, items);

  // A crowded cell, such as one of several distant clusters, gets a frame and a curve of its own.
  constexpr int kCrowd = 128;
  for (int first = 0; rounds_left > 1 && first + kCrowd < count; ++first) {
    if (!share_a_cell(first, first + kCrowd)) continue;
    const int end = end_of_cell(first);
    sort(items + first, spare, end - first, rounds_left - 1);
    first = end - 1;
  }
}

template class CurveOrder<float>;
template class CurveOrder<double>;

}  // namespace sceneops::chamfer_ops::cpu
