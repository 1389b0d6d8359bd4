#pragma once

#include "ops/chamfer/distance.h"

namespace sceneops::chamfer_ops::cpu {

// The k best so far, with the worst on top.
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

}  // namespace sceneops::chamfer_ops::cpu
