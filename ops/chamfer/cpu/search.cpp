#include "ops/chamfer/cpu/search.h"

#include "ops/common/cpu/simd.h"

namespace sceneops::chamfer_ops::cpu {
namespace {

using simd::kLanes;
using simd::load;
using simd::Vector;

template <int kNorm, class T>
SCENEOPS_INLINE Vector<T> add_axes(Vector<T> sums, Vector<T> differences) {
  if constexpr (kNorm == 2) {
    return simd::fused_multiply_add<T>(differences, differences, sums);
  } else {
    constexpr auto kMagnitude = static_cast<Key<T>>(~BitsOf<T>{0} >> 1);
    return sums +
           reinterpret_cast<Vector<T>>(reinterpret_cast<Vector<Key<T>>>(differences) & kMagnitude);
  }
}

// key_of, in each lane.
template <class T>
SCENEOPS_INLINE Vector<Key<T>> keys_of(Vector<T> distances) {
  const auto bits = reinterpret_cast<Vector<BitsOf<T>>>(distances);
  const auto nan = Vector<BitsOf<T>>{} + kNanKey<T>;
  return reinterpret_cast<Vector<Key<T>>>(bits < nan ? bits : nan);
}

// The k best so far, with the worst on top.
template <class T>
class Heap {
 public:
  SCENEOPS_INLINE Heap(Neighbour<T>* entries, int size) : entries_(entries), size_(size) {}

  SCENEOPS_INLINE int size() const { return size_; }
  SCENEOPS_INLINE const Neighbour<T>& worst() const { return entries_[0]; }

  SCENEOPS_INLINE void clear() const {
    for (int i = 0; i < size_; ++i) entries_[i] = Neighbour<T>::none();
  }

  SCENEOPS_INLINE void replace_worst(Neighbour<T> entry) const {
    int hole = 0;
    for (int child = 1; child < size_; child = 2 * hole + 1) {
      child += child + 1 < size_ && entries_[child] < entries_[child + 1];
      if (!(entry < entries_[child])) break;
      entries_[hole] = entries_[child];
      hole = child;
    }
    entries_[hole] = entry;
  }

  SCENEOPS_INLINE void sort() const {
    for (int last = size_ - 1; last > 0; --last) {
      const Neighbour<T> displaced = entries_[last];
      entries_[last] = worst();
      Heap(entries_, last).replace_worst(displaced);
    }
  }

 private:
  Neighbour<T>* entries_;
  int size_;
};

// kDims is 0 where the dimension is not known in advance.
template <class T, int kNorm, int kDims>
class Search {
 public:
  SCENEOPS_INLINE Search(const TreeView<T>& tree, const QueryBatch<T>& queries, int query)
      : tree_(tree),
        query_(queries.points[query]),
        heap_(queries.found + int64_t{query} * queries.k, queries.k),
        is_single_(queries.k == 1) {}

  SCENEOPS_INLINE const Heap<T>& heap() const { return heap_; }

  // In index order no later point wins a tie.
  template <bool kMayWinTies>
  SCENEOPS_INLINE void scan(int64_t leaf) const {
    constexpr int kVectors = kLeafPoints / kLanes<T>;
    const T* coordinates = tree_.coordinates + leaf * dims() * kLeafPoints;
    Vector<T> sums[kVectors] = {};
    for (int64_t axis = 0; axis < dims(); ++axis, coordinates += kLeafPoints) {
#pragma GCC unroll 16
      for (int i = 0; i < kVectors; ++i) {
        sums[i] = add_axes<kNorm, T>(sums[i], query_[axis] - load(coordinates + i * kLanes<T>));
      }
    }
    Keys keys[kVectors];
    Keys least = keys[0] = keys_of<T>(sums[0]);
#pragma GCC unroll 16
    for (int i = 1; i < kVectors; ++i) {
      keys[i] = keys_of<T>(sums[i]);
      least = keys[i] < least ? keys[i] : least;
    }
    Key<T> limit = heap_.worst().key + (kMayWinTies ? 1 : 0);
    if (simd::lanes_where(least < limit) == 0) return;

    if (is_single_) limit = simd::least_lane<Key<T>>(least) + 1;
    unsigned lanes = 0;
#pragma GCC unroll 16
    for (int i = 0; i < kVectors; ++i) lanes |= simd::lanes_where(keys[i] < limit) << i * kLanes<T>;
    Key<T> all[kLeafPoints];
    __builtin_memcpy(all, keys, sizeof(all));
    for (; lanes != 0; lanes &= lanes - 1) {
      const int lane = __builtin_ctz(lanes);
      const Neighbour<T> candidate{all[lane], tree_.indices[leaf * kLeafPoints + lane]};
      if (candidate < heap_.worst() && candidate.index != kNoPoint) heap_.replace_worst(candidate);
    }
  }

  // Where little can be pruned, a walk costs several times as much as scanning every leaf. So it
  // gives up early, and returns false.
  bool walk() {
    for (int64_t axis = 0; axis < dims(); ++axis) is_nan_ |= query_[axis] != query_[axis];
    constexpr int kLeastBudget = 6;
    constexpr int kShareOfLeaves = 16;
    budget_ = kLeastBudget + heap_.size() / 4 + tree_.length / (kShareOfLeaves * kLeafPoints);
    visit(tree_.levels - 1, 0);
    return budget_ >= 0;
  }

 private:
  using Keys = Vector<Key<T>>;
  static constexpr int kPackVectors = kFanOut / kLanes<T>;

  SCENEOPS_INLINE int64_t dims() const {
    return kDims > 0 ? kDims : tree_.dims;
  }

  SCENEOPS_INLINE Keys lower_bounds(const Pack<T>& pack, int first) const {
    const Vector<T> zeros{};
    Vector<T> sums{};
    Keys gives_nan = Keys{} - (is_nan_ ? 1 : 0);
    for (int64_t axis = 0; axis < dims(); ++axis) {
      gives_nan |= load(pack.low[axis] + first) > load(pack.high[axis] + first);
      const Vector<T> below = load(pack.low[axis] + first) - query_[axis];
      const Vector<T> above = query_[axis] - load(pack.high[axis] + first);
      const Vector<T> gaps = below > zeros ? below : zeros;
      sums = add_axes<kNorm, T>(sums, above > gaps ? above : gaps);
    }
    const Keys keys = gives_nan ? Keys{} + kNanKey<T> : reinterpret_cast<Keys>(sums);
    return load(pack.least_index + first) == kNoPoint ? Keys{} + kTaken : keys;
  }

  // Enters the children from the nearest on, for as long as one could hold a better point.
  void visit(int level, int index) {
    const Pack<T>& pack = tree_.packs[level][index];
    Keys bounds[kPackVectors];
#pragma GCC unroll 8
    for (int i = 0; i < kPackVectors; ++i) bounds[i] = lower_bounds(pack, i * kLanes<T>);
    while (true) {
      Keys least = bounds[0];
#pragma GCC unroll 8
      for (int i = 1; i < kPackVectors; ++i) least = bounds[i] < least ? bounds[i] : least;
      const auto bound = simd::least_lane<Key<T>>(least);
      if (bound > heap_.worst().key) return;
      unsigned nearest = 0;
#pragma GCC unroll 8
      for (int i = 0; i < kPackVectors; ++i) {
        nearest |= simd::lanes_where(bounds[i] == bound) << i * kLanes<T>;
        bounds[i] = bounds[i] == bound ? Keys{} + kTaken : bounds[i];
      }
      for (; nearest != 0; nearest &= nearest - 1) {
        const int child = __builtin_ctz(nearest);
        if (!(Neighbour<T>{bound, static_cast<int>(pack.least_index[child])} < heap_.worst()))
          continue;
        if (level > 0) {
          visit(level - 1, index * kFanOut + child);
        } else if (--budget_ >= 0) {
          scan<true>(index * kFanOut + child);
        }
        if (budget_ < 0) return;
      }
    }
  }

  static constexpr Key<T> kTaken = Neighbour<T>::none().key + 1;

  const TreeView<T>& tree_;
  const T* query_;
  Heap<T> heap_;
  bool is_single_;
  bool is_nan_ = false;
  int budget_ = 0;
};

// All chosen queries meet a tile of leaves while it is in the nearest cache.
template <class T, int kNorm, int kDims>
void scan_all(const TreeView<T>& tree, const QueryBatch<T>& queries, QuerySet chosen) {
  constexpr int64_t kTileBytes = 16 << 10;
  const int64_t leaves = ceil_div(tree.length, kLeafPoints);
  const int64_t tile = ceil_div(kTileBytes, tree.dims * kLeafPoints * int64_t{sizeof(T)});
  for (int64_t first = 0; first < leaves; first += tile) {
    for (QuerySet left = chosen; left != 0; left &= left - 1) {
      const Search<T, kNorm, kDims> search(tree, queries, __builtin_ctzll(left));
      for (int64_t leaf = first; leaf < lesser(first + tile, leaves); ++leaf) {
        search.template scan<false>(leaf);
      }
    }
  }
}

template <class T, int kNorm, int kDims>
QuerySet search_in(const TreeView<T>& tree, const QueryBatch<T>& queries, QuerySet chosen) {
  using One = Search<T, kNorm, kDims>;
  QuerySet unfinished = 0;
  for (QuerySet left = chosen; left != 0; left &= left - 1) {
    One search(tree, queries, __builtin_ctzll(left));
    search.heap().clear();
    if (tree.levels > 0 && !search.walk()) unfinished |= left & -left;
  }
  if (tree.levels == 0) scan_all<T, kNorm, kDims>(tree, queries, chosen);
  for (QuerySet left = chosen & ~unfinished; left != 0; left &= left - 1) {
    One(tree, queries, __builtin_ctzll(left)).heap().sort();
  }
  return unfinished;
}

}  // namespace

template <SimdLevel kLevel, class T, int kNorm>
QuerySet search_for(const TreeView<T>& tree, const QueryBatch<T>& queries, QuerySet chosen) {
  return tree.dims == 3 ? search_in<T, kNorm, 3>(tree, queries, chosen)
                        : search_in<T, kNorm, 0>(tree, queries, chosen);
}

template QuerySet search_for<simd::kLevel, float, 1>(const TreeView<float>&,
                                                     const QueryBatch<float>&, QuerySet);
template QuerySet search_for<simd::kLevel, float, 2>(const TreeView<float>&,
                                                     const QueryBatch<float>&, QuerySet);
template QuerySet search_for<simd::kLevel, double, 1>(const TreeView<double>&,
                                                      const QueryBatch<double>&, QuerySet);
template QuerySet search_for<simd::kLevel, double, 2>(const TreeView<double>&,
                                                      const QueryBatch<double>&, QuerySet);

}  // namespace sceneops::chamfer_ops::cpu
