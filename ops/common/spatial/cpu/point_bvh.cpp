// Builds a point BVH: sorts the points by Hilbert key, copies them into leaves, and bounds those.

#include "ops/common/spatial/cpu/point_bvh.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "ops/common/cpu/radix_sort.h"
#include "ops/common/spatial/cpu/hilbert_keys.h"

namespace sceneops::spatial::cpu {
namespace {

// point(i) gives the coordinates of one of `count` points.
template <class T, class Point>
Quantizer<T> fit_quantizer(const Point& point, int count, int dims) {
  Quantizer<T> quantizer;
  for (int axis = 0; axis < dims; ++axis) {
    T samples[kSamples];
    for (int i = 0; i < kSamples; ++i) {
      samples[i] = finite_or_zero(point(sample_index(i, count))[axis]);
    }
    std::sort(samples, samples + kSamples);
    quantizer.fit_axis(axis, [&](int rank) { return samples[rank]; });
  }
  return quantizer;
}

// Enough bits that a cell holds a point or two, even if the points lie on a surface.
int axis_bits_for(int count, int dims, int index_bits) {
  constexpr int kBitsForBands = 4;
  const int for_bulk = dims == 1 ? bit_width(count) : bit_width(count) / 2 - 1;
  return std::clamp(kBitsForBands + for_bulk, 5, min((63 - index_bits) / dims, 27));
}

// The indices of a cloud's points, sorted by Hilbert key.
template <class T>
class HilbertOrder {
 public:
  HilbertOrder(const T* points, int length, int dims)
      : points_(points),
        dims_(dims),
        index_bits_(bit_width(length - 1)),
        items_(std::make_unique_for_overwrite<Item[]>(length)) {
    constexpr int kRounds = 3;
    std::iota(items_.get(), items_.get() + length, 0);
    sort(items_.get(), std::make_unique_for_overwrite<Item[]>(length).get(), length, kRounds);
  }

  int operator[](int64_t slot) const { return index_of(items_[slot]); }

 private:
  int index_of(Item item) const { return static_cast<int>(item & ((Item{1} << index_bits_) - 1)); }

  bool share_a_cell(Item item, Item other) const { return (item ^ other) >> index_bits_ == 0; }

  int end_of_cell(const Item* items, int first, int count) const {
    int end = first + 1;
    while (end < count && share_a_cell(items[first], items[end])) ++end;
    return end;
  }

  // The start of the next crowded cell, or `count`.
  int next_crowd(const Item* items, int first, int count) const {
    constexpr int kCrowd = 128;
    for (; first + kCrowd < count; ++first) {
      if (share_a_cell(items[first], items[first + kCrowd])) return first;
    }
    return count;
  }

  void sort(Item* items, Item* spare, int count, int rounds_left) const {
    const auto point = [&](int slot) { return points_ + int64_t{index_of(items[slot])} * dims_; };
    const KeyParams<T> params{points_, dims_, fit_quantizer<T>(point, count, dims_),
                              axis_bits_for(count, dims_, index_bits_), index_bits_};
    const auto kernel = for_simd_level([](auto level) { return &hilbert_keys<level.value, T>; });
    parallel_ranges(count, 8, [&](int64_t begin, int64_t end) {
      kernel(params, items + begin, static_cast<int>(end - begin));
    });
    if (end_of_cell(items, 0, count) == count) return;

    const auto sorted = sort_by_bits(std::span(items, count), spare,
                                     bits_from(index_bits_, dims_ * params.axis_bits));
    if (sorted.data() != items) std::ranges::copy(sorted, items);

    // A crowded cell, such as one of several distant clusters, is sorted again on its own grid.
    if (rounds_left == 1) return;
    for (int first = 0; (first = next_crowd(items, first, count)) < count;) {
      const int end = end_of_cell(items, first, count);
      sort(items + first, spare, end - first, rounds_left - 1);
      first = end;
    }
  }

  const T* points_;
  int dims_;
  int index_bits_;
  std::unique_ptr<Item[]> items_;
};

template <class T>
void fill_leaves(const T* points, int length, int dims, Leaf<T>* leaves) {
  const HilbertOrder<T> order(points, length, dims);
  parallel_ranges(ceil_div(length, kLeafPoints), 8 * kLeafPoints, [&](int64_t begin, int64_t end) {
    for (int64_t slot = begin * kLeafPoints; slot < end * kLeafPoints; ++slot) {
      Leaf<T>& leaf = leaves[slot / kLeafPoints];
      const int64_t index = slot < length ? order[slot] : kNoPoint;
      leaf.indices[slot % kLeafPoints] = static_cast<Key<T>>(index);
      for (int axis = 0; axis < kBvhDims; ++axis) {
        leaf.coordinates[axis][slot % kLeafPoints] = slot >= length ? NAN
                                                     : axis < dims  ? points[index * dims + axis]
                                                                    : 0;
      }
    }
  });
}

// The minimum or maximum of the values, or `identity` if all are NaN. Four independent chains hide
// the latency of a comparison.
template <class T, int kCount, class IsBefore>
T extreme_of(const T (&values)[kCount], T identity, IsBefore is_before) {
  const auto earlier = [&](T a, T b) { return is_before(a, b) ? a : b; };
  T extremes[] = {identity, identity, identity, identity};
  for (int i = 0; i < kCount; i += 4) {
#pragma omp simd
    for (int chain = 0; chain < 4; ++chain)
      extremes[chain] = earlier(values[i + chain], extremes[chain]);
  }
  return earlier(earlier(extremes[0], extremes[1]), earlier(extremes[2], extremes[3]));
}

template <class T, int kCount>
void set_child(Node<T>& node, int64_t child, const T (&lows)[kBvhDims][kCount],
               const T (&highs)[kBvhDims][kCount], const Key<T> (&indices)[kCount]) {
  constexpr T kInfinite = std::numeric_limits<T>::infinity();
  node.min_key[child] = 0;
  for (int axis = 0; axis < kBvhDims; ++axis) {
    node.low[axis][child] = extreme_of(lows[axis], kInfinite, std::less());
    node.high[axis][child] = extreme_of(highs[axis], -kInfinite, std::greater());
    if (node.low[axis][child] > node.high[axis][child]) node.min_key[child] = kNanKey<T>;
  }
  node.min_index[child] = extreme_of(indices, Key<T>{kNoPoint}, std::less());
}

template <class T>
Node<T> empty_node() {
  Node<T> node;
  for (int axis = 0; axis < kBvhDims; ++axis) {
    std::fill_n(node.low[axis], kFanOut, std::numeric_limits<T>::infinity());
    std::fill_n(node.high[axis], kFanOut, -std::numeric_limits<T>::infinity());
  }
  std::fill_n(node.min_index, kFanOut, kNoPoint);
  std::fill_n(node.min_key, kFanOut, kNoChild<T>);
  return node;
}

}  // namespace

template <class T>
PointBvh<T>::PointBvh(const T* points, int length, int dims, bool has_levels)
    : leaves_(std::make_unique_for_overwrite<Leaf<T>[]>(ceil_div(length, kLeafPoints))),
      view_{leaves_.get(), ceil_div(length, kLeafPoints)} {
  fill_leaves(points, length, dims, leaves_.get());
  if (!has_levels) return;
  const auto bound = []<class Child>(const Child& child, Node<T>& node, int64_t slot) {
    if constexpr (std::is_same_v<Child, Leaf<T>>) {
      set_child(node, slot, child.coordinates, child.coordinates, child.indices);
    } else {
      set_child(node, slot, child.low, child.high, child.min_index);
    }
  };
  levels_ = build_levels(view_, empty_node<T>(), 4 * kLeafPoints, bound);
}

template class PointBvh<float>;
template class PointBvh<double>;

}  // namespace sceneops::spatial::cpu
