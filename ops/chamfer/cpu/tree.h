#pragma once

#include <memory>
#include <vector>

#include "ops/chamfer/cpu/search.h"

namespace sceneops::chamfer_ops::cpu {

// The memory behind a TreeView.
template <class T>
class Tree {
 public:
  // The cloud is not empty. Unless `is_pruned`, the tree is only a list of leaves.
  Tree(const T* points, int length, int64_t dims, bool is_pruned);

  const TreeView<T>& view() const { return view_; }

 private:
  void order_along_curve(const T* points);
  void fill_leaves(const T* points);
  void add_levels();

  TreeView<T> view_;
  int leaves_;
  std::vector<int> indices_;
  std::unique_ptr<T[]> coordinates_;
  std::vector<Pack<T>> packs_[kMaxLevels];
};

}  // namespace sceneops::chamfer_ops::cpu
