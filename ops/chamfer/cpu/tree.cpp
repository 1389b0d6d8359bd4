#include "ops/chamfer/cpu/tree.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "ops/common/cpu/radix_sort.h"

namespace sceneops::chamfer_ops::cpu {
namespace {

template <class T>
Frame<T> frame_of(const T* points, int length, int64_t dims) {
  Frame<T> frame;
  for (int axis = 0; axis < dims; ++axis) {
    T samples[kSamples];
    for (int i = 0; i < kSamples; ++i) {
      samples[i] = finite_or_zero(points[sample_index(i, length) * dims + axis]);
    }
    std::sort(samples, samples + kSamples);
    frame.add_axis(axis, [&](int rank) { return samples[rank]; });
  }
  return frame;
}

// Both skip NaN.

template <class T>
T least_of(const T* values, int count, T least) {
  for (int i = 0; i < count; ++i) least = values[i] < least ? values[i] : least;
  return least;
}

template <class T>
T greatest_of(const T* values, int count, T greatest) {
  for (int i = 0; i < count; ++i) greatest = values[i] > greatest ? values[i] : greatest;
  return greatest;
}

}  // namespace

template <class T>
Tree<T>::Tree(const T* points, int length, int64_t dims, bool is_pruned)
    : view_{length, dims, nullptr, nullptr, 0, {}},
      leaves_(ceil_div(length, kLeafPoints)),
      indices_(leaves_ * kLeafPoints, kNoPoint),
      coordinates_(std::make_unique_for_overwrite<T[]>(indices_.size() * dims)) {
  view_.coordinates = coordinates_.get();
  view_.indices = indices_.data();
  if (is_pruned) {
    order_along_curve(points);
  } else {
    std::iota(indices_.begin(), indices_.begin() + length, 0);
  }
  fill_leaves(points);
  if (is_pruned) add_levels();
}

template <class T>
void Tree<T>::order_along_curve(const T* points) {
  const int length = view_.length;
  const int64_t dims = view_.dims;
  const Frame<T> frame = frame_of(points, length, dims);
  const int index_bits = bits_to_hold(length - 1);
  // The curve's finest levels are dropped where they do not fit beside the index.
  const int bits = lesser(curve_bits(dims), 63 - index_bits);
  auto items = std::make_unique_for_overwrite<Item[]>(length);
  auto spare = std::make_unique_for_overwrite<Item[]>(length);
  parallel_ranges(length, 64, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const uint64_t place = frame.curve_index(points + i * dims, dims);
      items[i] = place >> (curve_bits(dims) - bits) << index_bits | i;
    }
  });
  sort_by_bits(items, spare, length, index_bits, bits);
  for (int i = 0; i < length; ++i) {
    indices_[i] = static_cast<int>(items[i] & ((Item{1} << index_bits) - 1));
  }
}

template <class T>
void Tree<T>::fill_leaves(const T* points) {
  const int64_t dims = view_.dims;
  parallel_ranges(leaves_, 2 * kLeafPoints * dims, [&](int64_t begin, int64_t end) {
    for (int64_t slot = begin * kLeafPoints; slot < end * kLeafPoints; ++slot) {
      T* const column = &coordinates_[slot / kLeafPoints * dims * kLeafPoints + slot % kLeafPoints];
      const int index = indices_[slot];
      for (int64_t axis = 0; axis < dims; ++axis) {
        column[axis * kLeafPoints] = index == kNoPoint ? NAN : points[index * dims + axis];
      }
    }
  });
}

template <class T>
void Tree<T>::add_levels() {
  constexpr T kInfinite = std::numeric_limits<T>::infinity();
  const int64_t dims = view_.dims;
  Pack<T> empty{};
  std::fill_n(empty.least_index, kFanOut, kNoPoint);
  for (int axis = 0; axis < kTreeDims; ++axis) {
    std::fill_n(empty.low[axis], kFanOut, kInfinite);
    std::fill_n(empty.high[axis], kFanOut, -kInfinite);
  }
  for (int children = leaves_; view_.levels == 0 || children > 1; ++view_.levels) {
    const int level = view_.levels;
    packs_[level].assign(ceil_div(children, kFanOut), empty);
    parallel_ranges(children, 8 * kLeafPoints, [&](int64_t begin, int64_t end) {
      for (int64_t child = begin; child < end; ++child) {
        Pack<T>& pack = packs_[level][child / kFanOut];
        const int64_t lane = child % kFanOut;
        const Pack<T>* const lower = level > 0 ? &packs_[level - 1][child] : nullptr;
        const int count = lower ? kFanOut : kLeafPoints;
        for (int axis = 0; axis < dims; ++axis) {
          const T* const values = &coordinates_[(child * dims + axis) * kLeafPoints];
          pack.low[axis][lane] = least_of(lower ? lower->low[axis] : values, count, kInfinite);
          pack.high[axis][lane] =
              greatest_of(lower ? lower->high[axis] : values, count, -kInfinite);
        }
        pack.least_index[lane] = lower ? least_of<Key<T>>(lower->least_index, count, kNoPoint)
                                       : least_of(&indices_[child * kLeafPoints], count, kNoPoint);
      }
    });
    view_.packs[level] = packs_[level].data();
    children = static_cast<int>(packs_[level].size());
  }
}

template class Tree<float>;
template class Tree<double>;

}  // namespace sceneops::chamfer_ops::cpu
