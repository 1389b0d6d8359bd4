// NMS as it is defined: each candidate in turn against the list of those kept.

#pragma once

#include <optional>
#include <vector>

#include "ops/nms/cpu/hull_list.h"
#include "ops/nms/cpu/order.h"
#include "ops/nms/problem.h"

namespace sceneops::nms_ops::cpu {

// Whether going on with a list of `kept` would cost more than starting again with a tree.
inline bool is_tree_cheaper(int kept, int limit, int visited, int total) {
  constexpr int kShortList = 1024;
  constexpr double kTreeCostInListEntries = 1500;
  if (kept <= kShortList) return false;
  const double visits_to_limit = static_cast<double>(limit - kept) * visited / kept;
  return lesser<double>(total - visited, visits_to_limit) * kept > kTreeCostInListEntries * total;
}

// Writes up to `limit` kept ids and returns their number, or nothing if it gives way to the tree.
template <class Box>
std::optional<int> sweep(const Candidates<Box>& candidates, int64_t image, LazyOrder& order,
                         int limit, int64_t* kept_ids) {
  HullList hulls;
  std::vector<Candidate<Box>> rivals;
  int kept = 0;
  for (int rank = 0; rank < order.size() && kept < limit; ++rank) {
    const int id = order.id_at(rank);
    const Candidate<Box> candidate = candidates.at(image, id);
    const Hull hull = candidates.rule.hull(candidate, rank);
    if (!hull.is_inert()) {
      const auto suppresses = [&](int slot) {
        return candidates.rule.suppresses(rivals[slot], candidate);
      };
      if (search(hulls.view(), hull, suppresses)) continue;
      if (is_tree_cheaper(kept, limit, rank, order.size())) return std::nullopt;
      hulls.push_back(hull);
      rivals.push_back(candidate);
    }
    kept_ids[kept++] = id;
  }
  return kept;
}

}  // namespace sceneops::nms_ops::cpu
