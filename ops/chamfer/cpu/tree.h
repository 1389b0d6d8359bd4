#pragma once

#include <memory>
#include <vector>

#include "ops/chamfer/cpu/walk.h"

namespace sceneops::chamfer_ops::cpu {

// The memory behind a TreeView.
template <class T>
class Tree {
 public:
  // The cloud is not empty, and has at most kTreeDims dimensions. Queries need only the leaves.
  Tree(const T* points, int length, int dims, bool has_levels);

  const TreeView<T>& view() const { return view_; }

  int leaf_count() const { return leaf_count_; }

 private:
  void fill_leaves(const T* points, int length, int dims);
  void add_levels();

  int leaf_count_;
  std::unique_ptr<Leaf<T>[]> leaves_;
  std::vector<Pack<T>> packs_[kMaxLevels];
  TreeView<T> view_;
};

}  // namespace sceneops::chamfer_ops::cpu
