// The BVH method, which takes near-linear time. All threads list each box's suppressors: the
// higher-scored boxes that suppress it if they are kept. They take the boxes in the BVH's order, so
// that it stays in cache. One pass in score order then decides from the lists.

#pragma once

#include <memory>
#include <span>
#include <vector>

#include "ops/common/cpu/parallel.h"
#include "ops/common/cpu/radix_sort.h"
#include "ops/nms/candidates.h"
#include "ops/nms/cpu/bvh.h"
#include "ops/nms/keys.h"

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
    const auto proxy_at = [&](int rank) {
      return rule_.proxy(candidates.at(image, order[rank]), rank);
    };
    const Origin origin = origin_among(proxy_at(0), proxy_at(size_ / 2), proxy_at(size_ - 1));
    std::vector<KeyedRank> sorted(size_);
    for_each_item(Cpu(), size_, kKeyCost, [&](int64_t item) {
      const auto rank = static_cast<int>(item);
      sorted[rank] = {spatial_key(proxy_at(rank), origin), rank};
    });
    sort_by_key(sorted, [](const KeyedRank& entry) { return entry.key; });
    for_each_item(Cpu(), size_, kKeyCost, [&](int64_t item) {
      const auto slot = static_cast<int>(item);
      const int rank = sorted[slot].rank;
      by_slot_[slot] = candidates.at(image, order[rank]);
      proxies_.set(slot, rule_.proxy(by_slot_[slot], rank));
      slot_of_rank_[rank] = slot;
    });
  }

  // Writes up to `limit` kept ids, and returns their number.
  int run(int limit, int64_t* kept_ids) const {
    Bvh bvh(proxies_);
    const auto lists = std::make_unique_for_overwrite<Suppressors[]>(size_);
    for_each_item(Cpu(), size_, kSearchCost, [&](int64_t item) {
      const auto slot = static_cast<int>(item);
      list_suppressors(bvh, slot, lists[proxies_.rank_at(slot)]);
    });

    std::vector<uint8_t> is_kept(size_);
    int kept = 0;
    int marked_ranks = 0;
    for (int rank = 0; rank < size_ && kept < limit; ++rank) {
      const Suppressors& list = lists[rank];
      uint8_t is_suppressed = 0;
      for (int i = 0; i < min(list.count, kListed); ++i) is_suppressed |= is_kept[list.ranks[i]];
      if (is_suppressed != 0) continue;
      // An overflowed list may miss a kept suppressor, so search again among the kept boxes.
      if (list.count > kListed) {
        for (; marked_ranks < rank; ++marked_ranks) {
          if (is_kept[marked_ranks] != 0) bvh.mark(slot_of_rank_[marked_ranks]);
        }
        if (has_marked_suppressor(bvh, slot_of_rank_[rank])) continue;
      }
      is_kept[rank] = 1;
      kept_ids[kept++] = order_[rank];
    }
    return kept;
  }

 private:
  static constexpr int kListed = 15;
  static constexpr int kKeyCost = 64;
  static constexpr int kSearchCost = 512;

  struct KeyedRank {
    uint64_t key;
    int rank;
  };

  // A count above kListed means that the list overflowed, and the search stopped there.
  struct alignas(64) Suppressors {
    int count;
    int ranks[kListed];
  };

  Proxy query(int slot) const { return rule_.proxy(by_slot_[slot], proxies_.rank_at(slot)); }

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
