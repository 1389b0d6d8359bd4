#include "ops/chamfer/cpu/tree.h"

#include <algorithm>
#include <limits>

#include "ops/chamfer/cpu/order.h"
#include "ops/common/cpu/parallel.h"

namespace sceneops::chamfer_ops::cpu {
namespace {

// The first of the values in an order, or `last` if there are only NaNs. Four chains of comparisons
// run side by side.
template <class T, int kCount, class IsBefore>
T first_of(const T (&values)[kCount], T last, IsBefore is_before) {
  const auto earlier = [&](T a, T b) { return is_before(a, b) ? a : b; };
  T firsts[] = {last, last, last, last};
  for (int i = 0; i < kCount; i += 4) {
#pragma omp simd
    for (int chain = 0; chain < 4; ++chain)
      firsts[chain] = earlier(values[i + chain], firsts[chain]);
  }
  return earlier(earlier(firsts[0], firsts[1]), earlier(firsts[2], firsts[3]));
}

template <class T, int kCount>
void set_child(Pack<T>& pack, int64_t child, const T (&lows)[kTreeDims][kCount],
               const T (&highs)[kTreeDims][kCount], const Key<T> (&indices)[kCount]) {
  constexpr T kInfinite = std::numeric_limits<T>::infinity();
  pack.least_key[child] = 0;
  for (int axis = 0; axis < kTreeDims; ++axis) {
    pack.low[axis][child] = first_of(lows[axis], kInfinite, std::less());
    pack.high[axis][child] = first_of(highs[axis], -kInfinite, std::greater());
    if (pack.low[axis][child] > pack.high[axis][child]) pack.least_key[child] = kNanKey<T>;
  }
  pack.least_index[child] = first_of(indices, Key<T>{kNoPoint}, std::less());
}

template <class T>
Pack<T> empty_pack() {
  Pack<T> pack;
  for (int axis = 0; axis < kTreeDims; ++axis) {
    std::fill_n(pack.low[axis], kFanOut, std::numeric_limits<T>::infinity());
    std::fill_n(pack.high[axis], kFanOut, -std::numeric_limits<T>::infinity());
  }
  std::fill_n(pack.least_index, kFanOut, kNoPoint);
  std::fill_n(pack.least_key, kFanOut, kNoChild<T>);
  return pack;
}

}  // namespace

template <class T>
Tree<T>::Tree(const T* points, int length, int dims, bool has_levels)
    : leaf_count_(ceil_div(length, kLeafPoints)),
      leaves_(std::make_unique_for_overwrite<Leaf<T>[]>(leaf_count_)),
      view_{leaves_.get(), 0, {}} {
  fill_leaves(points, length, dims);
  if (has_levels) add_levels();
}

template <class T>
void Tree<T>::fill_leaves(const T* points, int length, int dims) {
  const CurveOrder<T> order(points, length, dims);
  parallel_ranges(leaf_count_, 8 * kLeafPoints, [&](int64_t begin, int64_t end) {
    for (int64_t slot = begin * kLeafPoints; slot < end * kLeafPoints; ++slot) {
      Leaf<T>& leaf = leaves_[slot / kLeafPoints];
      const int64_t index = slot < length ? order[slot] : kNoPoint;
      leaf.indices[slot % kLeafPoints] = static_cast<Key<T>>(index);
      for (int axis = 0; axis < kTreeDims; ++axis) {
        leaf.coordinates[axis][slot % kLeafPoints] = slot >= length ? NAN
                                                     : axis < dims  ? points[index * dims + axis]
                                                                    : 0;
      }
    }
  });
}

template <class T>
void Tree<T>::add_levels() {
  for (int children = leaf_count_; view_.levels == 0 || children > 1; ++view_.levels) {
    const int level = view_.levels;
    packs_[level].assign(ceil_div(children, kFanOut), empty_pack<T>());
    parallel_ranges(children, 4 * kLeafPoints, [&](int64_t begin, int64_t end) {
      for (int64_t child = begin; child < end; ++child) {
        Pack<T>& pack = packs_[level][child / kFanOut];
        if (level == 0) {
          const Leaf<T>& leaf = leaves_[child];
          set_child(pack, child % kFanOut, leaf.coordinates, leaf.coordinates, leaf.indices);
        } else {
          const Pack<T>& lower = packs_[level - 1][child];
          set_child(pack, child % kFanOut, lower.low, lower.high, lower.least_index);
        }
      }
    });
    view_.packs[level] = packs_[level].data();
    children = static_cast<int>(packs_[level].size());
  }
}

template class Tree<float>;
template class Tree<double>;

}  // namespace sceneops::chamfer_ops::cpu
