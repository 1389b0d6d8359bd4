// Loops on torch's thread pool, for kernels that include no torch header.

#pragma once

#include <atomic>
#include <cstdint>
#include <cstring>
#include <functional>

#include "ops/common/device.h"
#include "ops/common/portable.h"

namespace sceneops {

// at::get_num_threads, at::in_parallel_region and at::parallel_for. torch/runtime.cpp defines them.
int thread_count();
bool in_parallel_region();
void parallel_for_erased(int64_t count, int64_t grain,
                         const std::function<void(int64_t, int64_t)>& run);

// Calls run(begin, end) for ranges of at least `grain` items, at most one on each thread.
template <class Run>
void parallel_for(int64_t count, int64_t grain, const Run& run) {
  parallel_for_erased(count, grain, std::cref(run));  // A reference needs no allocation.
}

// The same for items of about `item_cost` operations each. Small jobs stay on the calling thread.
template <class Run>
void parallel_ranges(int64_t count, int64_t item_cost, const Run& run) {
  constexpr int64_t kMinCostPerThread = 1 << 15;
  parallel_for(count, ceil_div(kMinCostPerThread, max<int64_t>(item_cost, 1)), run);
}

// For items whose costs differ widely. Calls work(take) on each thread, where take() gives the next
// free item, which is `count` or more at the end.
template <class Work>
void share_items(int64_t count, int64_t item_cost, const Work& work) {
  std::atomic<int64_t> next = 0;
  parallel_ranges(count, item_cost, [&](int64_t, int64_t) { work([&] { return next++; }); });
}

// The same for small items: calls run(begin, end) for short ranges of them.
template <class Run>
void balanced_ranges(int64_t count, int64_t item_cost, const Run& run) {
  constexpr int64_t kRange = 512;
  share_items(ceil_div(count, kRange), kRange * item_cost, [&](const auto& take) {
    for (int64_t begin = 0; (begin = take() * kRange) < count;) {
      run(begin, min(begin + kRange, count));
    }
  });
}

// Calls step(item) for each item below `count`, like its namesake in cuda/for_each.cuh.
template <class Step>
void for_each_item(Cpu /*cpu*/, int64_t count, int64_t item_cost, const Step& step) {
  balanced_ranges(count, item_cost, [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) step(item);
  });
}

inline void parallel_zero(void* data, int64_t bytes) {
  constexpr int64_t kPage = 4096;
  parallel_ranges(ceil_div(bytes, kPage), kPage / 16, [&](int64_t begin, int64_t end) {
    std::memset(static_cast<char*>(data) + begin * kPage, 0,
                min(end * kPage, bytes) - begin * kPage);
  });
}

}  // namespace sceneops
