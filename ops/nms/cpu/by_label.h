// Boxes with different labels never suppress each other. So they are split into groups, each a
// smaller NMS that stays in cache and that one thread can do alone.

#pragma once

#include <atomic>
#include <numeric>
#include <optional>
#include <span>
#include <vector>

#include "ops/common/bits.h"
#include "ops/common/cpu/parallel.h"
#include "ops/nms/cpu/bvh_nms.h"
#include "ops/nms/cpu/greedy.h"

namespace sceneops::nms_ops::cpu {

// Ids by a hash of their label, each group in the given order.
class LabelGroups {
 public:
  // With fewer boxes, one list of all labels is as fast.
  static constexpr int kMinBoxes = 128;

  LabelGroups(const int64_t* labels, const std::vector<int>& order) : ids_(order.size()) {
    // Groups smaller than a block of proxies would save nothing.
    const int bits = min(bit_width(order.size() / (2 * kFanOut)), 10);
    const auto group_of = [=](int id) {
      return static_cast<uint64_t>(labels[id]) * 0x9e3779b97f4a7c15 >> (64 - bits);
    };
    starts_.resize((1 << bits) + 1);
    for (const int id : order) ++starts_[group_of(id)];
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    for (auto id = order.rbegin(); id != order.rend(); ++id) ids_[--starts_[group_of(*id)]] = *id;
  }

  int count() const { return static_cast<int>(starts_.size()) - 1; }

  int start(int group) const { return starts_[group]; }

  std::span<const int> operator[](int group) const {
    return {ids_.data() + starts_[group], ids_.data() + starts_[group + 1]};
  }

 private:
  std::vector<int> ids_;
  std::vector<int> starts_;
};

// `order` holds every id of the one image. Writes the kept ones, and returns their number.
template <class Box>
int suppress_by_label(const Candidates<Box>& candidates, const std::vector<int>& order,
                      int64_t* kept_ids) {
  const LabelGroups groups(candidates.labels, order);
  const auto total = static_cast<int>(order.size());
  // Until all are done, each group's kept ids lie at its own start.
  std::vector<std::optional<int>> counts(groups.count());
  std::atomic<int> next = 0;
  parallel_ranges(total, 64, [&](int64_t, int64_t) {
    constexpr int kGroupsAtOnce = 4;
    Greedy<Box> greedy(candidates, 0);
    for (int first = 0; (first = next.fetch_add(kGroupsAtOnce)) < groups.count();) {
      for (int group = first; group < first + kGroupsAtOnce; ++group) {
        const std::span<const int> ids = groups[group];
        counts[group] = greedy.run(ids, total, kept_ids + groups.start(group));
      }
    }
  });

  std::vector<uint8_t> is_kept(total);
  for (int group = 0; group < groups.count(); ++group) {
    int64_t* const ids = kept_ids + groups.start(group);
    // The groups on which the greedy method gave up take all threads, one group at a time.
    const std::optional<int>& greedy_count = counts[group];
    const int count =
        greedy_count ? *greedy_count : BvhNms(candidates, 0, groups[group]).run(total, ids);
    for (int i = 0; i < count; ++i) is_kept[ids[i]] = 1;
  }
  int kept = 0;
  for (const int id : order) {
    kept_ids[kept] = id;
    kept += is_kept[id];
  }
  return kept;
}

}  // namespace sceneops::nms_ops::cpu
