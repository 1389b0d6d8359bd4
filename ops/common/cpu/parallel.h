#pragma once

#include <ATen/Parallel.h>

#include <algorithm>
#include <cstdint>

namespace sceneops {

// Calls run(begin, end) on torch's threads for `count` items of about `item_cost` operations each.
// Small jobs stay on the calling thread.
template <class Run>
void parallel_ranges(int64_t count, int64_t item_cost, const Run& run) {
  constexpr int64_t kMinCostPerThread = 1 << 15;
  at::parallel_for(0, count, at::divup(kMinCostPerThread, std::max<int64_t>(item_cost, 1)), run);
}

}  // namespace sceneops
