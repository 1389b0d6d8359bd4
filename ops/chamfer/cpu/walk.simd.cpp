#include "ops/chamfer/cpu/walk.h"

#include "ops/chamfer/cpu/best.h"

namespace sceneops::chamfer_ops::cpu {
namespace {

// For the queries of a leaf from `first` on, as many as a vector holds.
template <class T, int kNorm, class Best>
class Walk {
 public:
  SCENEOPS_INLINE Walk(const TreeView<T>& tree, const Leaf<T>& queries, int first, int k,
                       Neighbour<T>* found, int start)
      : best_(k, found), tree_(tree), start_(start), next_start_(start) {
    Keys<T> is_nan{};
    for (int axis = 0; axis < kTreeDims; ++axis) {
      queries_[axis] = load(queries.coordinates[axis] + first);
      is_nan |= queries_[axis] != queries_[axis];
    }
    least_keys_ =
        load(queries.indices + first) == kNoPoint ? Keys<T>{} + kNoChild<T> : is_nan & kNanKey<T>;
  }

  // Returns where the next queries along the curve should start.
  SCENEOPS_INLINE int run() {
    scan(tree_.leaves[start_]);
    visit(tree_.levels - 1, 0, simd::lanes_where(least_keys_ != kNoChild<T>));
    best_.finish();
    return next_start_;
  }

 private:
  static constexpr int kPackVectors = kFanOut / kLanes<T>;

  // Either the query or the box is the same in every lane.
  template <class Query, class Side>
  SCENEOPS_INLINE static Vector<T> add_gaps(Vector<T> sums, Query query, Side low, Side high) {
    return add_axes<kNorm, T>(sums, vmax(query - high, vmax(low - query, Vector<T>{})));
  }

  // Lower bounds from one query to the children from `first` on.
  SCENEOPS_INLINE Keys<T> bounds_from(int lane, const Pack<T>& pack, int first) const {
    Vector<T> sums{};
    SCENEOPS_UNROLL
    for (int axis = 0; axis < kTreeDims; ++axis) {
      sums = add_gaps(sums, queries_[axis][lane], load(pack.low[axis] + first),
                      load(pack.high[axis] + first));
    }
    return vmax(reinterpret_cast<Keys<T>>(sums), load(pack.least_key + first));
  }

  // The queries for which the child could hold a better point.
  SCENEOPS_INLINE unsigned lanes_for(const Pack<T>& pack, int child) const {
    Vector<T> sums{};
    SCENEOPS_UNROLL
    for (int axis = 0; axis < kTreeDims; ++axis) {
      sums = add_gaps(sums, queries_[axis], pack.low[axis][child], pack.high[axis][child]);
    }
    const Keys<T> floor = vmax(least_keys_, Keys<T>{} + pack.least_key[child]);
    const Neighbours<T> bounds{vmax(reinterpret_cast<Keys<T>>(sums), floor),
                               Keys<T>{} + pack.least_index[child]};
    return simd::lanes_where(bounds < best_.worst());
  }

  SCENEOPS_INLINE void scan(const Leaf<T>& leaf) {
    Keys<T> keys[kLeafPoints];
#pragma GCC unroll 16
    for (int i = 0; i < kLeafPoints; ++i) {
      Vector<T> sums{};
      SCENEOPS_UNROLL
      for (int axis = 0; axis < kTreeDims; ++axis) {
        sums = add_axes<kNorm, T>(sums, queries_[axis] - leaf.coordinates[axis][i]);
      }
      keys[i] = keys_of<T>(sums);
    }
    best_.offer(keys, leaf);
  }

  SCENEOPS_INLINE void enter_leaf(int index) {
    if (index == start_) return;
    constexpr int kLast = kLanes<T> - 1;
    const Key<T> before = best_.worst().indices[kLast];
    scan(tree_.leaves[index]);
    if (best_.worst().indices[kLast] != before) next_start_ = index;
  }

  SCENEOPS_INLINE static int lowest_indexed(const Pack<T>& pack, unsigned children) {
    int lowest = __builtin_ctz(children);
    while ((children &= children - 1) != 0) {
      const int child = __builtin_ctz(children);
      if (pack.least_index[child] < pack.least_index[lowest]) lowest = child;
    }
    return lowest;
  }

  // Enters the children that the given lanes could need, from the nearest on.
  void visit(int level, int index, unsigned lanes) {
    const Pack<T>& pack = tree_.packs[level][index];
    const Keys<T> none = Keys<T>{} + kNoChild<T>;
    Keys<T> bounds[kPackVectors];
    SCENEOPS_UNROLL
    for (int i = 0; i < kPackVectors; ++i) bounds[i] = none;
    for (; lanes != 0; lanes &= lanes - 1) {
      const int lane = __builtin_ctz(lanes);
      SCENEOPS_UNROLL
      for (int i = 0; i < kPackVectors; ++i) {
        const Keys<T> own = bounds_from(lane, pack, i * kLanes<T>);
        bounds[i] = own <= best_.worst().keys[lane] ? vmin(own, bounds[i]) : bounds[i];
      }
    }
    while (true) {
      Keys<T> nearest = bounds[0];
      SCENEOPS_UNROLL
      for (int i = 1; i < kPackVectors; ++i) nearest = vmin(nearest, bounds[i]);
      const auto bound = simd::reduce_min<Key<T>>(nearest);
      if (simd::lanes_where(vmax(least_keys_, Keys<T>{} + bound) <= best_.worst().keys) == 0) {
        return;
      }
      unsigned children = 0;
      SCENEOPS_UNROLL
      for (int i = 0; i < kPackVectors; ++i) {
        children |= simd::lanes_where(bounds[i] == bound) << i * kLanes<T>;
        bounds[i] = bounds[i] == bound ? none : bounds[i];
      }
      // Beyond a bound of 0 the points may tie too, and the lowest index then prunes the others.
      const bool may_tie = bound > 0 || simd::lanes_where(least_keys_ == kNanKey<T>) != 0;
      while (children != 0) {
        const int child = may_tie ? lowest_indexed(pack, children) : __builtin_ctz(children);
        children ^= 1U << child;
        const unsigned entering = lanes_for(pack, child);
        if (entering == 0) continue;
        if (level > 0) {
          visit(level - 1, index * kFanOut + child, entering);
        } else {
          enter_leaf(index * kFanOut + child);
        }
      }
    }
  }

  Vector<T> queries_[kTreeDims];
  // From any target: 0, or kNanKey for a NaN query, or kNoChild for padding.
  Keys<T> least_keys_;
  Best best_;
  const TreeView<T>& tree_;
  int start_;
  int next_start_;  // The leaf that last helped the last query.
};

template <class T, int kNorm, class Best>
int walk_leaf(const TreeView<T>& targets, const Leaf<T>& queries, int k, Neighbour<T>* found,
              int start) {
  for (int first = 0; first < kLeafPoints && queries.indices[first] != kNoPoint;
       first += kLanes<T>) {
    start =
        Walk<T, kNorm, Best>(targets, queries, first, k, found + int64_t{first} * k, start).run();
  }
  return start;
}

}  // namespace

template <SimdLevel kLevel, class T, int kNorm>
int walk_for(const TreeView<T>& targets, const Leaf<T>& queries, int k, Neighbour<T>* found,
             int start) {
  if (k == 1) return walk_leaf<T, kNorm, BestOne<T>>(targets, queries, k, found, start);
  if (k <= BestFew<T>::kMost)
    return walk_leaf<T, kNorm, BestFew<T>>(targets, queries, k, found, start);
  return walk_leaf<T, kNorm, BestMany<T>>(targets, queries, k, found, start);
}

template int walk_for<simd::kLevel, float, 1>(const TreeView<float>&, const Leaf<float>&, int,
                                              Neighbour<float>*, int);
template int walk_for<simd::kLevel, float, 2>(const TreeView<float>&, const Leaf<float>&, int,
                                              Neighbour<float>*, int);
template int walk_for<simd::kLevel, double, 1>(const TreeView<double>&, const Leaf<double>&, int,
                                               Neighbour<double>*, int);
template int walk_for<simd::kLevel, double, 2>(const TreeView<double>&, const Leaf<double>&, int,
                                               Neighbour<double>*, int);

}  // namespace sceneops::chamfer_ops::cpu
