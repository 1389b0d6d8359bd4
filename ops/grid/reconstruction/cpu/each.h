#pragma once

#include "ops/common/cpu/parallel.h"

namespace sceneops::grid_ops::reconstruction::cpu {

// Calls run.operator()<Real>(item) for each item, on torch's threads.
template <class Run>
void for_each_item(int64_t count, int64_t item_cost, bool is_double, const Run& run) {
  balanced_ranges(count, item_cost, [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      is_double ? run.template operator()<double>(item) : run.template operator()<float>(item);
    }
  });
}

template <class Job>
void run_each(const Job& job, int64_t count, bool is_double) {
  constexpr int64_t kItemCost = 256;
  for_each_item(count, kItemCost, is_double,
                [&]<class Real>(int64_t item) { job.template run<Real>(item); });
}

}  // namespace sceneops::grid_ops::reconstruction::cpu
