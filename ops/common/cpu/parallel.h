#pragma once

#include <ATen/Parallel.h>

#include <algorithm>
#include <atomic>
#include <cstdint>

namespace sceneops {

// Calls run(begin, end) on torch's threads for `count` items of about `item_cost` operations each.
// Small jobs stay on the calling thread.
template <class Run>
void parallel_ranges(int64_t count, int64_t item_cost, const Run& run) {
  constexpr int64_t kMinCostPerThread = 1 << 15;
  at::parallel_for(0, count, at::divup(kMinCostPerThread, std::max<int64_t>(item_cost, 1)), run);
}

// The same for items whose costs differ widely: threads take short ranges as they come free.
template <class Run>
void balanced_ranges(int64_t count, int64_t item_cost, const Run& run) {
  constexpr int64_t kRange = 512;
  std::atomic<int64_t> next = 0;
  parallel_ranges(at::divup(count, kRange), kRange * item_cost, [&](int64_t, int64_t) {
    for (int64_t begin = 0; (begin = next.fetch_add(kRange)) < count;) {
      run(begin, std::min(begin + kRange, count));
    }
  });
}

}  // namespace sceneops
