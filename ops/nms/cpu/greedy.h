// The greedy method, which is NMS as it is defined: each candidate in turn is tested against the
// boxes kept so far. Those are in a list while they are few, and then in a grid.

#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "ops/common/cpu/parallel.h"
#include "ops/nms/candidates.h"
#include "ops/nms/cpu/grid.h"
#include "ops/nms/cpu/proxy_list.h"

namespace sceneops::nms_ops::cpu {

template <class Box>
class Greedy {
 public:
  Greedy(const Candidates<Box>& candidates, int64_t image)
      : candidates_(candidates), image_(image) {}

  // `order` gives the id at each rank. Writes up to `limit` kept ids and returns their number, or
  // gives up and returns nothing if the BVH method would be cheaper.
  template <class Order>
  std::optional<int> run(Order& order, int limit, int64_t* kept_ids) {
    const auto total = static_cast<int>(order.size());
    start(min(total, limit));
    int kept = 0;
    for (int first = 0; first < total; first += kBatch) {
      // The candidates still to test: all that are left, or enough to reach the limit at this rate.
      const auto remaining = min<double>(total - first, (limit - kept) * (first + 1.) / (kept + 1));
      if (!grid_ && is_grid_cheaper(remaining)) grid_.emplace(list_, min(total, limit));
      if (grid_ && (grid_->is_overgrown() || is_bvh_cheaper(remaining, total))) return std::nullopt;

      // These loads overlap only if kept apart from the searches' unpredictable branches.
      const int count = min(total - first, kBatch);
      for (int i = 0; i < count; ++i) __builtin_prefetch(candidates_.row(image_, order[first + i]));
      for (int i = 0; i < count; ++i) prepare(order[first + i], batch_[i]);
      for (int i = 0; i < count; ++i) {
        if (grid_ && i + kAhead < count) grid_->prefetch(batch_[i + kAhead].cells);
        Entry& entry = batch_[i];
        if (!entry.proxy.is_inactive() && !(grid_ ? enters_grid(entry) : enters_list(entry))) {
          continue;
        }
        kept_ids[kept++] = entry.id;
        if (kept == limit) return kept;
        if (grid_ && grid_->is_overgrown()) return std::nullopt;
      }
    }
    return kept;
  }

 private:
  static constexpr int kBatch = 64;
  static constexpr int kAhead = 3;
  static constexpr bool kIsRotated = Box::kColumns == 5;

  struct Entry {
    Proxy proxy;
    Candidate<Box> candidate;
    Cells cells;
    int id;
  };

  void start(int capacity) {
    list_.clear();
    list_.reserve(min(capacity, 512));
    kept_.clear();
    last_tested_with_.clear();
    kept_.reserve(capacity);
    grid_.reset();
    work_ = 0;
  }

  bool is_grid_cheaper(double remaining) const {
    constexpr int kShortList = 192;
    return list_.size() >= kShortList && remaining > 2 * list_.size();
  }

  // The BVH method's cost for each box, in the buckets and blocks that a grid reads in that time.
  // It searches on all threads, but makes more exact tests, which are slow for rotated boxes.
  static double bvh_cost(int total) {
    constexpr int kBoxesPerThread = 4096;
    const double threads =
        in_parallel_region() ? 1 : min(thread_count(), total / kBoxesPerThread + 1);
    if (kIsRotated) return 4 + 56 / threads;
    // A larger grid misses the cache, whereas the BVH is searched in spatial order.
    constexpr int kMaxCached = 1 << 18;
    return 3 + (total > kMaxCached ? 18 : 36) / threads;
  }

  // Called once a batch. It estimates a candidate's work by a moving average over the batches.
  bool is_bvh_cheaper(double remaining, int total) {
    constexpr int kBatchesInMean = 8;
    const double work_per_candidate = static_cast<double>(work_) / (kBatchesInMean * kBatch);
    work_ -= work_ / kBatchesInMean;
    return remaining * work_per_candidate > bvh_cost(total) * total;
  }

  void prepare(int id, Entry& entry) const {
    entry.id = id;
    entry.candidate = candidates_.at(image_, id);
    entry.proxy = candidates_.rule.proxy(entry.candidate, INT32_MAX);
    if (grid_) entry.cells = grid_->cells_of(entry.proxy);
  }

  bool suppresses(int other, const Entry& entry) const {
    return candidates_.rule.suppresses(kept_[other], entry.candidate);
  }

  // A kept proxy's rank is its index in `kept_`.
  const Proxy& keep(Entry& entry) {
    entry.proxy.rank = static_cast<int>(kept_.size());
    kept_.push_back(entry.candidate);
    if constexpr (kIsRotated) last_tested_with_.push_back(entry.id);
    return entry.proxy;
  }

  // Each of these two adds the box, unless a kept one suppresses it.
  bool enters_list(Entry& entry) {
    if (search(list_.view(), entry.proxy, [&](int slot) { return suppresses(slot, entry); })) {
      return false;
    }
    list_.push_back(keep(entry));
    return true;
  }

  bool enters_grid(Entry& entry) {
    const auto ends_search = [&](int slot) {
      const int other = grid_->rank_at(slot);
      if constexpr (kIsRotated) {
        // The exact test is slow, and a kept box is found again in each cell that the two share.
        if (std::exchange(last_tested_with_[other], entry.id) == entry.id) return false;
      }
      if (suppresses(other, entry)) return true;
      // Failed tests multiply as the grid fills, so they are charged more than they cost.
      work_ += kIsRotated ? 24 : 1;
      return false;
    };
    if (search(grid_->view(), entry.cells, entry.proxy, ends_search, work_)) return false;
    grid_->insert(keep(entry), entry.cells);
    return true;
  }

  const Candidates<Box>& candidates_;
  int64_t image_;
  ProxyList list_;
  std::optional<Grid> grid_;
  std::vector<Candidate<Box>> kept_;
  std::vector<int> last_tested_with_;  // For each kept rotated box, the id last tested against it.
  int64_t work_ = 0;
  Entry batch_[kBatch];
};

}  // namespace sceneops::nms_ops::cpu
