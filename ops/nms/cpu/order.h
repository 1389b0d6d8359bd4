// The visiting order, sorted by radix or only as far as it is read.

#pragma once

#include <cstdint>
#include <vector>

#include "ops/nms/problem.h"

namespace sceneops::nms_ops::cpu {

class LazyOrder {
 public:
  // Of the image's candidates, about `expected` will be read.
  LazyOrder(const Problem& problem, int64_t image, int expected);

  int size() const { return static_cast<int>(items_.size()); }

  int operator[](int rank) {
    if (rank >= sorted_) sort_first(4 * int64_t{rank});
    return id_of(items_[rank]);
  }

  // The ids, in order.
  std::vector<int> all();

 private:
  static int id_of(uint64_t item) { return static_cast<int>(item & INT32_MAX); }

  bool is_before(uint64_t item, uint64_t other) const;
  void sort_first(int64_t count);
  void sort_all();

  // The key of a score as a float32, above the id.
  std::vector<uint64_t> items_;
  // Null unless the scores are float64, which then settle equal keys.
  const double* wide_scores_ = nullptr;
  int sorted_ = 0;
};

}  // namespace sceneops::nms_ops::cpu
