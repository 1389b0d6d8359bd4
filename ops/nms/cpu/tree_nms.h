// NMS in near-linear time. All threads list each box's suppressors, walking the tree in its own
// order so that it stays in cache; one pass in score order then decides from the lists.

#pragma once

#include <memory>
#include <span>
#include <vector>

#include "ops/common/cpu/parallel.h"
#include "ops/nms/cpu/sort.h"
#include "ops/nms/cpu/tree.h"
#include "ops/nms/keys.h"
#include "ops/nms/problem.h"

namespace sceneops::nms_ops::cpu {

template <class Box>
class TreeNms {
 public:
  TreeNms(const Candidates<Box>& candidates, int64_t image, std::span<const int> order)
      : rule_(candidates.rule),
        order_(order),
        size_(static_cast<int>(order.size())),
        hulls_(size_),
        by_slot_(size_),
        slot_of_rank_(size_) {
    const auto hull_at = [&](int rank) {
      return rule_.hull(candidates.at(image, order[rank]), rank);
    };
    const Origin origin = origin_among(hull_at(0), hull_at(size_ / 2), hull_at(size_ - 1));
    std::vector<Place> places(size_);
    for_each(kPlacingCost, [&](int rank) {
      places[rank] = {place_key(hull_at(rank), origin), rank};
    });
    sort_by_key(places, [](const Place& place) { return place.key; });
    for_each(kPlacingCost, [&](int slot) {
      const int rank = places[slot].rank;
      by_slot_[slot] = candidates.at(image, order[rank]);
      hulls_.set(slot, rule_.hull(by_slot_[slot], rank));
      slot_of_rank_[rank] = slot;
    });
  }

  // Writes up to `limit` kept ids, and returns their number.
  int run(int limit, int64_t* kept_ids) const {
    Tree tree(hulls_);
    const auto lists = std::make_unique_for_overwrite<Suppressors[]>(size_);
    for_each(kSearchCost,
             [&](int slot) { list_suppressors(tree, slot, lists[hulls_.rank_at(slot)]); });

    std::vector<uint8_t> is_kept(size_);
    int kept = 0;
    int marked_ranks = 0;
    for (int rank = 0; rank < size_ && kept < limit; ++rank) {
      const Suppressors& list = lists[rank];
      uint8_t is_suppressed = 0;
      for (int i = 0; i < min(list.count, kListed); ++i) is_suppressed |= is_kept[list.ranks[i]];
      if (is_suppressed != 0) continue;
      if (list.count > kListed) {
        for (; marked_ranks < rank; ++marked_ranks) {
          if (is_kept[marked_ranks] != 0) tree.mark(slot_of_rank_[marked_ranks]);
        }
        if (has_marked_suppressor(tree, slot_of_rank_[rank])) continue;
      }
      is_kept[rank] = 1;
      kept_ids[kept++] = order_[rank];
    }
    return kept;
  }

 private:
  static constexpr int kListed = 15;
  static constexpr int kPlacingCost = 64;
  static constexpr int kSearchCost = 512;

  struct Place {
    uint64_t key;
    int rank;
  };

  // A count above kListed says that there are more, which the search did not stay to find.
  struct alignas(64) Suppressors {
    int count;
    int ranks[kListed];
  };

  template <class Run>
  void for_each(int cost, const Run& run) const {
    balanced_ranges(size_, cost, [&](int64_t begin, int64_t end) {
      for (auto index = static_cast<int>(begin); index < end; ++index) run(index);
    });
  }

  Hull query(int slot) const { return rule_.hull(by_slot_[slot], hulls_.rank_at(slot)); }

  void list_suppressors(const Tree& tree, int slot, Suppressors& list) const {
    int count = 0;
    search(tree.all(), query(slot), [&](int rival) {
      if (!rule_.suppresses(by_slot_[rival], by_slot_[slot])) return false;
      if (count < kListed) list.ranks[count] = hulls_.rank_at(rival);
      return ++count > kListed;
    });
    list.count = count;
  }

  bool has_marked_suppressor(const Tree& tree, int slot) const {
    return search(tree.marked(), query(slot),
                  [&](int rival) { return rule_.suppresses(by_slot_[rival], by_slot_[slot]); });
  }

  Rule<Box> rule_;
  std::span<const int> order_;
  int size_;
  HullList hulls_;
  std::vector<Candidate<Box>> by_slot_;
  std::vector<int> slot_of_rank_;
};

}  // namespace sceneops::nms_ops::cpu
