// A GPU's index of a set of sites: a trie of bitmaps over their keys.
//
// A node has a bit for each of 32 children. Only the children that exist are stored, in order, so a
// child's place is its node's `first` plus the bits before its own. The leaves' children are the
// sites. So building the trie sorts the sites and drops repeats, and a search takes one load for
// each level. The top level is dense, and as wide as the number of sites allows: LiDAR grids need
// one or two levels, and memory follows the sites.

#pragma once

#include "ops/common/bits.h"
#include "ops/sparse/geometry.h"

namespace sceneops::sparse_ops {

struct SiteTrie {
  static constexpr int kDigitBits = 5;
  static constexpr int kChildren = 1 << kDigitBits;

  struct alignas(8) Node {
    uint32_t bits;
    int first;

    // The child's place in the next level, or kAbsent.
    SCENEOPS_INLINE int child(int digit) const {
      return (bits >> digit & 1) != 0 ? first + popcount(bits & ((1U << digit) - 1)) : kAbsent;
    }
  };

  SiteTrie() = default;

  SiteTrie(const Grid& grid, int64_t capacity) : capacity(capacity) {
    const auto widest = min<int64_t>(max<int64_t>(4 * capacity, 1 << 17), INT32_MAX);
    const auto largest = max<int64_t>(grid.cells() - 1, 0);
    while (prefix(largest, 0) >= widest) ++depth;
    roots = prefix(largest, 0) + 1;
  }

  int64_t node_count() const { return roots + (depth - 1) * capacity; }

  SCENEOPS_INLINE Node* level_at(int level) const {
    return level == 0 ? nodes : nodes + roots + (level - 1) * capacity;
  }

  // What the keys under one node of a level share.
  SCENEOPS_INLINE int64_t prefix(int64_t key, int level) const {
    return key >> kDigitBits * (depth - level);
  }

  SCENEOPS_INLINE int digit(int64_t key, int level) const {
    return static_cast<int>(prefix(key, level + 1) & (kChildren - 1));
  }

  // The place of the key's node in a level, or kAbsent. At `depth`, it is the site's rank.
  SCENEOPS_INLINE int place_of(int64_t key, int level) const {
    auto place = static_cast<int>(prefix(key, 0));
    for (int above = 0; above < level && place != kAbsent; ++above) {
      const Node node = level_at(above)[place];
      place = node.child(digit(key, above));
    }
    return place;
  }

  int64_t capacity = 0;  // Of the sites, and so of each level below the top.
  int depth = 1;
  int64_t roots = 0;
  Node* nodes = nullptr;
};

}  // namespace sceneops::sparse_ops
