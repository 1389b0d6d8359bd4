#pragma once

#include <cstdint>
#include <vector>

#include "ops/nms/cpu/hull_list.h"

namespace sceneops::nms_ops::cpu {

// Levels of bounds over a list of hulls, which must outlive it. It prunes well if neighbours in the
// list are alike.
class Tree {
 public:
  explicit Tree(const HullList& leaves);

  const TreeView& all() const { return all_; }

  // Only the slots that have been marked.
  const TreeView& marked() const { return marked_; }
  void mark(int slot);

 private:
  std::vector<BoundsPack> levels_[kMaxDepth + 1];
  std::vector<uint16_t> marks_[kMaxDepth + 1];
  TreeView all_;
  TreeView marked_;
};

}  // namespace sceneops::nms_ops::cpu
