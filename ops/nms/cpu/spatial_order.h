// The order of a BVH's boxes, in which consecutive ones are alike.

#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <span>
#include <vector>

#include "ops/common/cpu/parallel.h"
#include "ops/common/cpu/radix_sort.h"
#include "ops/nms/cpu/search.h"
#include "ops/nms/keys.h"

namespace sceneops::nms_ops::cpu {

struct KeyedRank {
  uint64_t key;
  int rank;
};

// At IoU t, no edge of a suppressor lies further from the box's own than (1 - t) / t of its size.
// Where that is much less than the boxes around one centre differ, only leaves that are tight in
// all four coordinates can be skipped. So a crowd is ordered as a k-d tree over them.
class Crowd {
 public:
  // `first` is the slot of the first entry.
  template <class ProxyAt>
  Crowd(std::span<KeyedRank> entries, int first, const ProxyAt& proxy_at) : first_(first) {
    members_.reserve(entries.size());
    for (const KeyedRank& entry : entries) {
      const Aabb box = proxy_at(entry.rank).aabb;
      members_.push_back({{box.x1, box.y1, box.x2, box.y2}, entry.rank});
    }
    split(first, first + static_cast<int>(entries.size()));
    for (size_t i = 0; i < entries.size(); ++i) entries[i].rank = members_[i].rank;
  }

 private:
  struct Member {
    std::array<float, 4> edges;
    int rank;
  };

  // Cuts at the roundest slot, so that each part is a whole leaf or node.
  void split(int begin, int end) {
    const int step = static_cast<int>(std::bit_floor<unsigned>(begin ^ (end - 1)));
    if (step < kFanOut) return;
    const int cut = (end - 1) & -step;
    select(begin, cut, end, widest_edge(begin, end));
    split(begin, cut);
    split(cut, end);
  }

  // std::nth_element mispredicts every other comparison. So partitions without branches first
  // narrow its range, for as long as they make headway.
  void select(int begin, int cut, int end, int edge) {
    Member* low = &members_[begin - first_];
    Member* const nth = low + (cut - begin);
    Member* high = low + (end - begin);
    for (int poor_pivots = 0; high - low > 4 && poor_pivots < 4;) {
      const auto size = high - low;
      const float a = low->edges[edge];
      const float b = high[-1].edges[edge];
      const float pivot = max(min(a, b), min(max(a, b), nth->edges[edge]));
      Member* middle = low;
      for (Member* member = low; member != high; ++member) {
        const bool is_lower = member->edges[edge] < pivot;
        std::swap(*member, *middle);
        middle += is_lower ? 1 : 0;
      }
      if (middle == nth) return;
      (middle < nth ? low : high) = middle;
      poor_pivots += high - low > size - size / 8 - 1 ? 1 : 0;
    }
    std::nth_element(low, nth, high, [edge](const Member& a, const Member& b) {
      return a.edges[edge] < b.edges[edge];
    });
  }

  // The one whose range, in a sample, is worth the most area.
  int widest_edge(int begin, int end) const {
    std::array<float, 4> low = members_[begin - first_].edges;
    std::array<float, 4> high = low;
    for (int slot = begin; slot < end; slot += (end - begin) / 64 + 1) {
      for (int edge = 0; edge < 4; ++edge) {
        low[edge] = min(low[edge], members_[slot - first_].edges[edge]);
        high[edge] = max(high[edge], members_[slot - first_].edges[edge]);
      }
    }
    const std::array lengths{high[3] - low[1], high[2] - low[0]};
    for (int edge = 0; edge < 4; ++edge) high[edge] = (high[edge] - low[edge]) * lengths[edge % 2];
    return static_cast<int>(std::ranges::max_element(high) - high.begin());
  }

  int first_;
  std::vector<Member> members_;
};

// The ranks below `size`, by slot.
template <class ProxyAt>
std::vector<KeyedRank> spatial_order(int size, bool splits_crowds, const ProxyAt& proxy_at) {
  constexpr int kKeyCost = 64;
  const Origin origin = origin_among(proxy_at(0), proxy_at(size / 2), proxy_at(size - 1));
  std::vector<KeyedRank> sorted(size);
  for_each_item(Cpu(), size, kKeyCost, [&](int64_t item) {
    const auto rank = static_cast<int>(item);
    sorted[rank] = {spatial_key(proxy_at(rank), origin), rank};
  });
  sort_by_key(sorted, [](const KeyedRank& entry) { return entry.key; });

  if (!splits_crowds) return sorted;
  // A crowd is many boxes of one octave of size, in a cell about twice as wide as they are.
  constexpr int kCellBits = 10;
  constexpr int kMinCrowd = 256;
  std::vector<Span> crowds;
  for (int begin = 0, end = 0; begin < size; begin = end) {
    while (end < size && (sorted[end].key ^ sorted[begin].key) >> kCellBits == 0) ++end;
    if (end - begin >= kMinCrowd) crowds.push_back({begin, end});
  }
  std::atomic<size_t> next = 0;
  parallel_for(std::ssize(crowds), 1, [&](int64_t, int64_t) {
    for (size_t i = 0; (i = next++) < crowds.size();) {
      Crowd(std::span(sorted).subspan(crowds[i].begin, crowds[i].size()), crowds[i].begin,
            proxy_at);
    }
  });
  return sorted;
}

}  // namespace sceneops::nms_ops::cpu
