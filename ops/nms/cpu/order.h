// Sorting on the CPU: by radix, or only as far as the order is read.

#pragma once

#include <cstdint>
#include <vector>

namespace sceneops::nms_ops::cpu {

struct Keyed {
  uint64_t key;
  int id;
};

// Sorts by key, then by id. The ids must rise beforehand.
void sort_by_key(std::vector<Keyed>& items);

class LazyOrder {
 public:
  // The ids rise. About `expected` of the items will be read.
  LazyOrder(std::vector<Keyed> items, int expected);

  int size() const { return static_cast<int>(items_.size()); }

  int id_at(int rank) {
    if (rank >= sorted_) sort_first(4 * int64_t{rank});
    return items_[rank].id;
  }

  const std::vector<Keyed>& all() {
    sort_first(size());
    return items_;
  }

 private:
  void sort_first(int64_t count);

  std::vector<Keyed> items_;
  int sorted_ = 0;
};

}  // namespace sceneops::nms_ops::cpu
