// NMS as it is defined: each candidate in turn against those kept. These are a list while they are
// few, and then a grid.

#pragma once

#include <ATen/Parallel.h>

#include <optional>
#include <utility>
#include <vector>

#include "ops/nms/cpu/grid.h"
#include "ops/nms/cpu/hull_list.h"
#include "ops/nms/problem.h"

namespace sceneops::nms_ops::cpu {

template <class Box>
class Sweep {
 public:
  Sweep(const Candidates<Box>& candidates, int64_t image)
      : candidates_(candidates), image_(image) {}

  // `order` gives the id at each rank. Writes up to `limit` kept ids and returns their number, or
  // nothing if the tree would be cheaper.
  template <class Order>
  std::optional<int> run(Order& order, int limit, int64_t* kept_ids) {
    const auto total = static_cast<int>(order.size());
    start(min(total, limit));
    int kept = 0;
    for (int first = 0; first < total; first += kBlock) {
      // Those that are left, or as many as the limit will take at the present rate.
      const auto visits = min<double>(total - first, (limit - kept) * (first + 1.) / (kept + 1));
      if (!grid_ && is_grid_cheaper(visits)) grid_.emplace(list_, min(total, limit));
      if (grid_ && (grid_->is_overgrown() || is_tree_cheaper(visits, total))) return std::nullopt;

      // Apart from the searches, whose branches are hard to predict, these loads overlap.
      const int count = min(total - first, kBlock);
      for (int i = 0; i < count; ++i) __builtin_prefetch(candidates_.row(image_, order[first + i]));
      for (int i = 0; i < count; ++i) prepare(order[first + i], block_[i]);
      for (int i = 0; i < count; ++i) {
        if (grid_ && i + kAhead < count) grid_->prefetch(block_[i + kAhead].cells);
        Visit& visit = block_[i];
        if (!visit.hull.is_inert() && !(grid_ ? joins_grid(visit) : joins_list(visit))) continue;
        kept_ids[kept++] = visit.id;
        if (kept == limit) return kept;
        if (grid_ && grid_->is_overgrown()) return std::nullopt;
      }
    }
    return kept;
  }

 private:
  static constexpr int kBlock = 64;
  static constexpr int kAhead = 3;
  static constexpr bool kIsRotated = Box::kColumns == 5;

  struct Visit {
    Hull hull;
    Candidate<Box> candidate;
    Cells cells;
    int id;
  };

  void start(int most) {
    list_.clear();
    list_.reserve(min(most, 512));
    rivals_.clear();
    last_tested_with_.clear();
    rivals_.reserve(most);
    grid_.reset();
    work_ = 0;
  }

  bool is_grid_cheaper(double visits) const {
    constexpr int kShortList = 192;
    return list_.size() >= kShortList && visits > 2 * list_.size();
  }

  // For each box, in the buckets and packs that a grid reads in the same time. A tree searches on
  // all threads, but makes more exact tests, and those of rotated boxes are slow.
  static double tree_cost(int total) {
    constexpr int kBoxesForAThread = 4096;
    const double threads =
        in_parallel_region() ? 1 : min(thread_count(), total / kBoxesForAThread + 1);
    if (kIsRotated) return 4 + 56 / threads;
    // A larger grid leaves the cache, whereas a tree is searched in order of place.
    constexpr int kMostCached = 1 << 18;
    return 3 + (total > kMostCached ? 18 : 36) / threads;
  }

  // Asked once a block. The work of a visit is a moving mean over the last few.
  bool is_tree_cheaper(double visits, int total) {
    constexpr int kBlocksInMean = 8;
    const double work_of_a_visit = static_cast<double>(work_) / (kBlocksInMean * kBlock);
    work_ -= work_ / kBlocksInMean;
    return visits * work_of_a_visit > tree_cost(total) * total;
  }

  void prepare(int id, Visit& visit) const {
    visit.id = id;
    visit.candidate = candidates_.at(image_, id);
    visit.hull = candidates_.rule.hull(visit.candidate, INT32_MAX);
    if (grid_) visit.cells = grid_->cells_of(visit.hull);
  }

  bool suppresses(int rival, const Visit& visit) const {
    return candidates_.rule.suppresses(rivals_[rival], visit.candidate);
  }

  // A kept hull's rank is its place among the rivals.
  const Hull& as_rival(Visit& visit) {
    visit.hull.rank = static_cast<int>(rivals_.size());
    rivals_.push_back(visit.candidate);
    if constexpr (kIsRotated) last_tested_with_.push_back(visit.id);
    return visit.hull;
  }

  bool joins_list(Visit& visit) {
    if (search(list_.view(), visit.hull, [&](int slot) { return suppresses(slot, visit); })) {
      return false;
    }
    list_.push_back(as_rival(visit));
    return true;
  }

  bool joins_grid(Visit& visit) {
    const auto ends_search = [&](int slot) {
      const int rival = grid_->rank_at(slot);
      if constexpr (kIsRotated) {
        // The test is slow, and a rival is met again in each cell that the two share.
        if (std::exchange(last_tested_with_[rival], visit.id) == visit.id) return false;
      }
      if (suppresses(rival, visit)) return true;
      // Tests that fail grow in number as the grid fills, so they count for more than they cost.
      work_ += kIsRotated ? 24 : 1;
      return false;
    };
    if (search(grid_->view(), visit.cells, visit.hull, ends_search, work_)) return false;
    grid_->insert(as_rival(visit), visit.cells);
    return true;
  }

  const Candidates<Box>& candidates_;
  int64_t image_;
  HullList list_;
  std::optional<Grid> grid_;
  std::vector<Candidate<Box>> rivals_;
  std::vector<int> last_tested_with_;  // An id for each rotated rival.
  int64_t work_ = 0;
  Visit block_[kBlock];
};

}  // namespace sceneops::nms_ops::cpu
