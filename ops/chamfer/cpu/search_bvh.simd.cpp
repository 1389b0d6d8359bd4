// The pruned search. Neighbouring queries traverse the targets' BVH together, as a packet with one
// query in each SIMD lane.

#include "ops/chamfer/cpu/searches.h"
#include "ops/chamfer/cpu/top_k.h"

namespace sceneops::chamfer_ops::cpu {
namespace {

// The packet is one vector of a leaf's queries, from `first` on.
template <class T, int kNorm, class TopK>
class Traversal {
 public:
  SCENEOPS_INLINE Traversal(const PointBvhView<T>& bvh, const Leaf<T>& queries, int first, int k,
                            Neighbour<T>* found, int start)
      : best_(k, found), bvh_(bvh), start_(start), next_start_(start) {
    Keys<T> is_nan{};
    for (int axis = 0; axis < kBvhDims; ++axis) {
      queries_[axis] = load(queries.coordinates[axis] + first);
      is_nan |= queries_[axis] != queries_[axis];
    }
    min_keys_ =
        load(queries.indices + first) == kNoPoint ? Keys<T>{} + kNoChild<T> : is_nan & kNanKey<T>;
  }

  // Returns the leaf at which the next packet should start.
  SCENEOPS_INLINE int run() {
    test_leaf(bvh_.leaves[start_]);
    visit(bvh_.levels - 1, 0, simd::lanes_where(min_keys_ != kNoChild<T>));
    best_.finish();
    return next_start_;
  }

 private:
  static constexpr int kNodeVectors = kFanOut / kLanes<T>;

  // Either the query or the box is the same in every lane.
  template <class Query, class Limit>
  SCENEOPS_INLINE static Vector<T> add_gaps(Vector<T> sums, Query query, Limit low, Limit high) {
    return add_axes<kNorm, T>(sums, vmax(query - high, vmax(low - query, Vector<T>{})));
  }

  // Lower bounds from one query to the children from `first` on.
  SCENEOPS_INLINE Keys<T> bounds_from(int lane, const Node<T>& node, int first) const {
    Vector<T> sums{};
    SCENEOPS_UNROLL
    for (int axis = 0; axis < kBvhDims; ++axis) {
      sums = add_gaps(sums, queries_[axis][lane], load(node.low[axis] + first),
                      load(node.high[axis] + first));
    }
    return vmax(reinterpret_cast<Keys<T>>(sums), load(node.min_key + first));
  }

  // The lanes for which the child could hold a nearer point.
  SCENEOPS_INLINE unsigned lanes_for(const Node<T>& node, int child) const {
    Vector<T> sums{};
    SCENEOPS_UNROLL
    for (int axis = 0; axis < kBvhDims; ++axis) {
      sums = add_gaps(sums, queries_[axis], node.low[axis][child], node.high[axis][child]);
    }
    const Keys<T> floor = vmax(min_keys_, Keys<T>{} + node.min_key[child]);
    const Neighbours<T> bounds{vmax(reinterpret_cast<Keys<T>>(sums), floor),
                               Keys<T>{} + node.min_index[child]};
    return simd::lanes_where(bounds < best_.worst());
  }

  SCENEOPS_INLINE void test_leaf(const Leaf<T>& leaf) {
    Keys<T> keys[kLeafPoints];
#pragma GCC unroll 16
    for (int i = 0; i < kLeafPoints; ++i) {
      Vector<T> sums{};
      SCENEOPS_UNROLL
      for (int axis = 0; axis < kBvhDims; ++axis) {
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
    test_leaf(bvh_.leaves[index]);
    if (best_.worst().indices[kLast] != before) next_start_ = index;
  }

  SCENEOPS_INLINE static int lowest_indexed(const Node<T>& node, unsigned children) {
    int lowest = __builtin_ctz(children);
    while ((children &= children - 1) != 0) {
      const int child = __builtin_ctz(children);
      if (node.min_index[child] < node.min_index[lowest]) lowest = child;
    }
    return lowest;
  }

  // Visits the children that the given lanes could need, nearest first.
  void visit(int level, int index, unsigned lanes) {
    const Node<T>& node = bvh_.nodes[level][index];
    const Keys<T> none = Keys<T>{} + kNoChild<T>;
    Keys<T> bounds[kNodeVectors];
    SCENEOPS_UNROLL
    for (int i = 0; i < kNodeVectors; ++i) bounds[i] = none;
    for (; lanes != 0; lanes &= lanes - 1) {
      const int lane = __builtin_ctz(lanes);
      SCENEOPS_UNROLL
      for (int i = 0; i < kNodeVectors; ++i) {
        const Keys<T> own = bounds_from(lane, node, i * kLanes<T>);
        bounds[i] = own <= best_.worst().keys[lane] ? vmin(own, bounds[i]) : bounds[i];
      }
    }
    while (true) {
      Keys<T> nearest = bounds[0];
      SCENEOPS_UNROLL
      for (int i = 1; i < kNodeVectors; ++i) nearest = vmin(nearest, bounds[i]);
      const auto bound = simd::reduce_min<Key<T>>(nearest);
      if (simd::lanes_where(vmax(min_keys_, Keys<T>{} + bound) <= best_.worst().keys) == 0) {
        return;
      }
      unsigned children = 0;
      SCENEOPS_UNROLL
      for (int i = 0; i < kNodeVectors; ++i) {
        children |= simd::lanes_where(bounds[i] == bound) << i * kLanes<T>;
        bounds[i] = bounds[i] == bound ? none : bounds[i];
      }
      // Children with the same positive bound may hold tied points, of which the lowest index
      // prunes the rest.
      const bool may_tie = bound > 0 || simd::lanes_where(min_keys_ == kNanKey<T>) != 0;
      while (children != 0) {
        const int child = may_tie ? lowest_indexed(node, children) : __builtin_ctz(children);
        children ^= 1U << child;
        const unsigned entering = lanes_for(node, child);
        if (entering == 0) continue;
        if (level > 0) {
          visit(level - 1, index * kFanOut + child, entering);
        } else {
          enter_leaf(index * kFanOut + child);
        }
      }
    }
  }

  Vector<T> queries_[kBvhDims];
  // A bound on the distance to any target: 0, or kNanKey for a NaN query, or kNoChild for padding.
  Keys<T> min_keys_;
  TopK best_;
  const PointBvhView<T>& bvh_;
  int start_;
  int next_start_;  // The last leaf that improved the last lane's result.
};

template <class T, int kNorm, class TopK>
int search_packets(const PointBvhView<T>& targets, const Leaf<T>& queries, int k,
                   Neighbour<T>* found, int start) {
  for (int first = 0; first < kLeafPoints && queries.indices[first] != kNoPoint;
       first += kLanes<T>) {
    start = Traversal<T, kNorm, TopK>(targets, queries, first, k, found + int64_t{first} * k, start)
                .run();
  }
  return start;
}

template <class T, int kNorm>
auto search_for(int k) {
  if (k == 1) return search_packets<T, kNorm, TopOne<T>>;
  return k <= TopFew<T>::kMaxK ? search_packets<T, kNorm, TopFew<T>>
                               : search_packets<T, kNorm, TopMany<T>>;
}

}  // namespace

template <SimdLevel kLevel, class T>
int search_bvh(const PointBvhView<T>& targets, const Leaf<T>& queries, int k, int norm,
               Neighbour<T>* found, int start) {
  return (norm == 2 ? search_for<T, 2>(k) : search_for<T, 1>(k))(targets, queries, k, found, start);
}

template int search_bvh<simd::kLevel>(const PointBvhView<float>&, const Leaf<float>&, int, int,
                                      Neighbour<float>*, int);
template int search_bvh<simd::kLevel>(const PointBvhView<double>&, const Leaf<double>&, int, int,
                                      Neighbour<double>*, int);

}  // namespace sceneops::chamfer_ops::cpu
