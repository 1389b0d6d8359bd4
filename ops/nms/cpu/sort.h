// A stable radix sort by an unsigned key, on only the bits in which the keys differ.

#pragma once

#include <vector>

#include "ops/common/cpu/radix_sort.h"

namespace sceneops::nms_ops::cpu {

template <class T, class KeyOf>
void sort_by_key(std::vector<T>& items, const KeyOf& key_of) {
  decltype(key_of(items[0])) differing = 0;
  for (const T& item : items) differing |= key_of(item) ^ key_of(items[0]);
  if (differing == 0) return;

  std::vector<T> spare(items.size());
  if (sort_by_bits<T>(items, spare.data(), differing, key_of).data() == spare.data()) {
    items.swap(spare);
  }
}

}  // namespace sceneops::nms_ops::cpu
