// The k nearest neighbours so far. Heap keeps those of one query. The three Top classes keep those
// of a SIMD vector of queries, and each has:
//
//   worst()            the k-th best, which a candidate must beat
//   offer(keys, leaf)  takes the distances to a leaf's points
//   finish()           leaves (lanes, k) neighbours in `found`, nearest first

#pragma once

#include "ops/chamfer/cpu/lanes.h"
#include "ops/chamfer/cpu/searches.h"

// NOLINTNEXTLINE(modernize-concat-nested-namespaces): clang-format misreads the joined form.
namespace sceneops::chamfer_ops::cpu {
// Each vector width has classes of its own.
inline namespace SCENEOPS_SIMD_LEVEL {

// A max-heap. The standard one is not always inlined, and cannot replace its top in one pass.
template <class T>
class Heap {
 public:
  SCENEOPS_INLINE Heap(Neighbour<T>* entries, int size) : entries_(entries), size_(size) {}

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

// A Neighbour in each lane.
template <class T>
struct Neighbours {
  Keys<T> keys;
  Keys<T> indices;

  SCENEOPS_INLINE static Neighbours none() {
    return {Keys<T>{} + Neighbour<T>::none().key, Keys<T>{} + kNoPoint};
  }

  SCENEOPS_INLINE static Neighbours where(Keys<T> mask, const Neighbours& a, const Neighbours& b) {
    return {mask ? a.keys : b.keys, mask ? a.indices : b.indices};
  }

  SCENEOPS_INLINE Keys<T> operator<(const Neighbours& other) const {
    return (indices < other.indices ? keys - 1 : keys) < other.keys;
  }

  SCENEOPS_INLINE Neighbour<T> operator[](int lane) const {
    return {keys[lane], static_cast<int>(indices[lane])};
  }
};

template <class Lanes>
SCENEOPS_INLINE Lanes min_of(const Lanes (&keys)[kLeafPoints]) {
  Lanes result = keys[0];
#pragma GCC unroll 16
  for (int i = 1; i < kLeafPoints; ++i) result = vmin(result, keys[i]);
  return result;
}

// For k = 1.
template <class T>
class TopOne {
 public:
  SCENEOPS_INLINE TopOne(int /*k*/, Neighbour<T>* found) : found_(found) {}

  SCENEOPS_INLINE const Neighbours<T>& worst() const { return best_; }

  SCENEOPS_INLINE void offer(const Keys<T> (&keys)[kLeafPoints], const Leaf<T>& leaf) {
    Neighbours<T> nearest{min_of(keys), Neighbours<T>::none().indices};
    if (simd::lanes_where(nearest.keys <= best_.keys) == 0) return;
#pragma GCC unroll 16
    for (int i = 0; i < kLeafPoints; ++i) {
      const Keys<T> lower = vmin(nearest.indices, Keys<T>{} + leaf.indices[i]);
      nearest.indices = keys[i] == nearest.keys ? lower : nearest.indices;
    }
    best_ = Neighbours<T>::where(nearest < best_, nearest, best_);
  }

  SCENEOPS_INLINE void finish() const {
    for (int lane = 0; lane < kLanes<T>; ++lane) found_[lane] = best_[lane];
  }

 private:
  Neighbours<T> best_ = Neighbours<T>::none();
  Neighbour<T>* found_;
};

// For a small k: sorted lists, into which all lanes insert at once, in up to k steps.
template <class T>
class TopFew {
 public:
  static constexpr int kMaxK = 16 * kLanes<T>;

  SCENEOPS_INLINE TopFew(int k, Neighbour<T>* found) : k_(k), found_(found) {
    for (int rank = 0; rank < k; ++rank) ranks_[rank] = Neighbours<T>::none();
  }

  SCENEOPS_INLINE const Neighbours<T>& worst() const { return ranks_[k_ - 1]; }

  SCENEOPS_INLINE void offer(const Keys<T> (&keys)[kLeafPoints], const Leaf<T>& leaf) {
    const Keys<T> limit = worst().keys;
    if (simd::lanes_where(min_of(keys) <= limit) == 0) return;
    unsigned points = 0;
#pragma GCC unroll 16
    for (int i = 0; i < kLeafPoints; ++i) {
      points |= (simd::lanes_where(keys[i] <= limit) != 0 ? 1U : 0U) << i;
    }
    for (; points != 0; points &= points - 1) {
      const int i = __builtin_ctz(points);
      insert({keys[i], Keys<T>{} + leaf.indices[i]});
    }
  }

  SCENEOPS_INLINE void finish() const {
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      for (int rank = 0; rank < k_; ++rank) found_[lane * k_ + rank] = ranks_[rank][lane];
    }
  }

 private:
  SCENEOPS_INLINE void insert(const Neighbours<T> candidate) {
    // Ranks that are still empty in every lane need not move.
    int rank = min(filled_++, k_ - 1);
    Neighbours<T> here = Neighbours<T>::where(candidate < ranks_[rank], candidate, ranks_[rank]);
    for (; rank > 0; --rank) {
      const Neighbours<T> above = ranks_[rank - 1];
      const Keys<T> moves = candidate < above;
      if (simd::lanes_where(moves) == 0) break;
      ranks_[rank] = Neighbours<T>::where(moves, above, here);
      here = Neighbours<T>::where(moves, candidate, above);
    }
    ranks_[rank] = here;
  }

  Neighbours<T> ranks_[kMaxK];
  int k_;
  int filled_ = 0;
  Neighbour<T>* found_;
};

// For a large k: a heap for each lane.
template <class T>
class TopMany {
 public:
  SCENEOPS_INLINE TopMany(int k, Neighbour<T>* found) : k_(k), found_(found) {
    for (int lane = 0; lane < kLanes<T>; ++lane) heap(lane).clear();
  }

  SCENEOPS_INLINE const Neighbours<T>& worst() const { return worst_; }

  SCENEOPS_INLINE void offer(const Keys<T> (&keys)[kLeafPoints], const Leaf<T>& leaf) {
    unsigned changed = 0;
    for (int i = 0; i < kLeafPoints; ++i) {
      changed |= simd::lanes_where(Neighbours<T>{keys[i], Keys<T>{} + leaf.indices[i]} < worst_);
    }
    for (; changed != 0; changed &= changed - 1) {
      const int lane = __builtin_ctz(changed);
      const Heap<T> own = heap(lane);
      for (int i = 0; i < kLeafPoints; ++i) {
        const Neighbour<T> candidate{keys[i][lane], static_cast<int>(leaf.indices[i])};
        if (candidate < own.worst()) own.replace_worst(candidate);
      }
      worst_.keys[lane] = own.worst().key;
      worst_.indices[lane] = own.worst().index;
    }
  }

  SCENEOPS_INLINE void finish() const {
    for (int lane = 0; lane < kLanes<T>; ++lane) heap(lane).sort();
  }

 private:
  SCENEOPS_INLINE Heap<T> heap(int lane) const { return {found_ + int64_t{lane} * k_, k_}; }

  Neighbours<T> worst_ = Neighbours<T>::none();
  int k_;
  Neighbour<T>* found_;
};

}  // namespace SCENEOPS_SIMD_LEVEL
}  // namespace sceneops::chamfer_ops::cpu
