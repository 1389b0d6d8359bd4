#pragma once

#include <memory>

#include "ops/common/sort_keys.h"

namespace sceneops::chamfer_ops::cpu {

// The indices of a cloud's points, in an order that brings near ones together.
template <class T>
class CurveOrder {
 public:
  // The cloud is not empty, and has at most kTreeDims dimensions.
  CurveOrder(const T* points, int length, int dims);

  int operator[](int64_t slot) const { return index_of(items_[slot]); }

 private:
  int index_of(Item item) const { return static_cast<int>(item & ((Item{1} << index_bits_) - 1)); }

  void sort(Item* items, Item* spare, int count, int rounds_left) const;

  const T* points_;
  int dims_;
  int index_bits_;
  std::unique_ptr<Item[]> items_;
};

}  // namespace sceneops::chamfer_ops::cpu
