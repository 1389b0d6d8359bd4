// The BVH method, which takes near-linear time. All threads list each box's suppressors: the
// higher-scored boxes that suppress it if they are kept. They take the boxes in the BVH's order, so
// that it stays in cache. One pass in score order then decides from the lists.

#pragma once

#include <memory>
#include <span>
#include <vector>

#include "ops/common/cpu/parallel.h"
#include "ops/nms/candidates.h"
#include "ops/nms/cpu/bvh.h"
#include "ops/nms/cpu/spatial_order.h"

namespace sceneops::nms_ops::cpu {

template <class Box>
class BvhNms {
 public:
  BvhNms(const Candidates<Box>& candidates, int64_t image, std::span<const int> order)
      : rule_(candidates.rule),
        order_(order),
        size_(static_cast<int>(order.size())),
        proxies_(size_),
        by_slot_(size_),
        slot_of_rank_(size_) {
    // Cache misses overlap only in a loop that does nothing else.
    std::vector<Candidate<Box>> by_rank(size_);
    for_each_item(Cpu(), size_, kFillCost,
                  [&](int64_t rank) { by_rank[rank] = candidates.at(image, order[rank]); });
    const std::vector<KeyedRank> sorted = spatial_order(
        size_, is_selective(), [&](int rank) { return rule_.proxy(by_rank[rank], rank); });
    balanced_ranges(size_, kFillCost, [&](int64_t begin, int64_t end) {
      for (int64_t slot = begin; slot < end; ++slot) by_slot_[slot] = by_rank[sorted[slot].rank];
      for (auto slot = static_cast<int>(begin); slot < end; ++slot) {
        proxies_.set(slot, rule_.proxy(by_slot_[slot], sorted[slot].rank));
        slot_of_rank_[sorted[slot].rank] = slot;
      }
    });
  }

  // Writes up to `limit` kept ids, and returns their number.
  int run(int limit, int64_t* kept_ids) const {
    Bvh bvh(proxies_, is_selective());
    const auto lists = std::make_unique_for_overwrite<Suppressors[]>(size_);
    std::vector<uint8_t> is_kept(size_);
    int kept = 0;
    int marked_ranks = 0;
    const auto mark_kept_before = [&](int rank) {
      for (; marked_ranks < rank; ++marked_ranks) {
        if (is_kept[marked_ranks] != 0) bvh.mark(slot_of_rank_[marked_ranks]);
      }
    };
    Span stage{0, 0};
    int kept_before_stage = 0;
    for (int rank = 0; rank < size_ && kept < limit; ++rank) {
      if (rank == stage.end) {
        const bool is_saturated = 2 * (kept - kept_before_stage) < stage.size();
        if (is_saturated) mark_kept_before(rank);
        stage = {rank, end_of_stage(rank)};
        kept_before_stage = kept;
        list_stage(bvh, stage, is_saturated, lists.get());
      }
      const Suppressors& list = lists[rank];
      if (list.count == kSuppressed) continue;
      uint8_t is_suppressed = 0;
      for (int i = 0; i < min(list.count, kListed); ++i) is_suppressed |= is_kept[list.ranks[i]];
      if (is_suppressed != 0) continue;
      // An overflowed list may miss a kept suppressor, so search again among the kept boxes.
      if (list.count > kListed) {
        mark_kept_before(rank);
        if (has_marked_suppressor(bvh, slot_of_rank_[rank])) continue;
      }
      is_kept[rank] = 1;
      kept_ids[kept++] = order_[rank];
    }
    return kept;
  }

 private:
  static constexpr int kListed = 15;
  static constexpr int kSuppressed = -1;  // As a count: by a box that is known to be kept.
  static constexpr int kFillCost = 64;
  static constexpr int kSearchCost = 512;

  // A count above kListed means that the list overflowed, and the search stopped there.
  struct alignas(64) Suppressors {
    int count;
    int ranks[kListed];
  };

  // Whether only boxes that are alike in all four coordinates suppress each other. At a lower
  // threshold, few boxes of a crowd are kept, and the greedy method serves it.
  bool is_selective() const { return rule_.threshold() > 0.72; }

  Proxy query(int slot) const { return rule_.proxy(by_slot_[slot], proxies_.rank_at(slot)); }

  // A crowd fills up with kept boxes, and one of those is then found much sooner than a whole list.
  // So the ranks are listed and decided in stages, each three times as long as all before it.
  int end_of_stage(int rank) const {
    constexpr int kEarlyStages = 3;
    int end = size_;
    for (int i = 0; is_selective() && i < kEarlyStages && end / 4 > rank; ++i) end /= 4;
    return end;
  }

  void list_stage(const Bvh& bvh, Span ranks, bool tries_kept, Suppressors* lists) const {
    for_each_item(Cpu(), size_, kSearchCost, [&](int64_t item) {
      const auto slot = static_cast<int>(item);
      const int rank = proxies_.rank_at(slot);
      if (!is_inside(rank - ranks.begin, ranks.size())) return;
      if (tries_kept && has_marked_suppressor(bvh, slot)) {
        lists[rank].count = kSuppressed;
      } else {
        list_suppressors(bvh, slot, lists[rank]);
      }
    });
  }

  void list_suppressors(const Bvh& bvh, int slot, Suppressors& list) const {
    int count = 0;
    search(bvh.all(), query(slot), [&](int higher) {
      if (!rule_.suppresses(by_slot_[higher], by_slot_[slot])) return false;
      if (count < kListed) list.ranks[count] = proxies_.rank_at(higher);
      return ++count > kListed;
    });
    list.count = count;
  }

  bool has_marked_suppressor(const Bvh& bvh, int slot) const {
    return search(bvh.marked(), query(slot),
                  [&](int higher) { return rule_.suppresses(by_slot_[higher], by_slot_[slot]); });
  }

  IouRule<Box> rule_;
  std::span<const int> order_;
  int size_;
  ProxyList proxies_;
  std::vector<Candidate<Box>> by_slot_;
  std::vector<int> slot_of_rank_;
};

}  // namespace sceneops::nms_ops::cpu
