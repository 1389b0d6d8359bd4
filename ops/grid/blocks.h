// What the operators that list blocks to allocate share.

#pragma once

#include <algorithm>

#include "ops/common/torch/checks.h"
#include "ops/grid/lattice.h"

namespace sceneops::grid_ops {

// Which blocks a grid can hold, and how many.
struct BlockLimits {
  BlockLimits(int64_t extent, at::IntArrayRef each_extent, int64_t max_blocks)
      : max_blocks(max_blocks) {
    std::ranges::fill(extents, extent);
    std::ranges::copy(each_extent, extents);
  }

  static void check(const ArgumentChecker& check, int64_t extent, at::IntArrayRef extents,
                    int64_t max_blocks) {
    check.require(extent >= 0, "extent", extent, "not be negative");
    check.require(extents.empty() || (extents.size() == kAxes && std::ranges::min(extents) > 0),
                  "extents", extents, "be empty, or three positive numbers");
    check.between("max_blocks", max_blocks, 0, hash_ops::kMaxCapacity);
  }

  bool is_bounded() const { return extents[0] > 0; }

  // Returns distinct_among_first(candidates). If the candidates far outnumber `max_blocks`, growing
  // parts of them are tried first, so that too many are refused in a time that suits the grid.
  template <class DistinctAmongFirst>
  at::Tensor distinct(const ArgumentChecker& check, int64_t candidates, std::string_view advice,
                      const DistinctAmongFirst& distinct_among_first) const {
    constexpr int64_t kFewCandidates = 1 << 15;
    constexpr int64_t kUsualRepeats = 8;
    constexpr int64_t kGrowth = 4;
    for (int64_t count = std::max(kFewCandidates, kUsualRepeats * max_blocks);
         max_blocks > 0 && count <= candidates / kGrowth; count *= kGrowth) {
      const int64_t found = distinct_among_first(count).size(0);
      TORCH_CHECK(found <= max_blocks, "sceneops::", check.operator_name(),
                  ": the grid has capacity ", max_blocks, ", but this needs at least ", found,
                  " blocks (", advice, ")");
    }
    return distinct_among_first(candidates);
  }

  int64_t extents[kAxes]{};  // Zeros if there are no bounds.
  int64_t max_blocks;        // Zero if there is no limit.
};

}  // namespace sceneops::grid_ops
