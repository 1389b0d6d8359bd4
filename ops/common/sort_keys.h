// Sort keys for rows of integers, of any width and size.
//
// An item is 64 bits: a point's index, and above it one word of its key. A word holds as many
// columns as fit, in mixed radix, so a usual grid takes a single word and no more bits than it has
// cells. Stable sorts by each word, from the last columns to the first, give lexicographic order.
//
// A Keys type has columns(), largest(column), and row(point), which has is_valid() and [column].

#pragma once

#include <cstdint>

#include "ops/common/bits.h"

namespace sceneops {

using Item = uint64_t;

// For a point that is left out. No other item has its top bit set.
constexpr Item kNoItem = ~Item{0};

// A column too large for a word takes two.
enum class Part : uint8_t { kWhole, kLowHalf, kHighHalf };

struct KeyWord {
  int64_t begin;  // Columns.
  int64_t end;
  int bits;
  Part part;

  SCENEOPS_INLINE bool is_last() const { return begin == 0 && part != Part::kLowHalf; }
};

template <class Keys>
class ItemFormat {
 public:
  SCENEOPS_INLINE ItemFormat(const Keys& keys, int points)
      : keys_(keys), index_bits_(bit_width(points - 1)) {}

  SCENEOPS_INLINE int index_bits() const { return index_bits_; }

  SCENEOPS_INLINE int point_of(Item item) const {
    return static_cast<int>(item & ((Item{1} << index_bits_) - 1));
  }

  SCENEOPS_INLINE KeyWord first_word() const { return word_before(keys_.columns()); }

  SCENEOPS_INLINE KeyWord word_after(const KeyWord& word) const {
    if (word.part != Part::kLowHalf) return word_before(word.begin);
    return {word.begin, word.end, bit_width(keys_.largest(word.begin) >> 32), Part::kHighHalf};
  }

  SCENEOPS_INLINE Item item(int point, const KeyWord& word) const {
    const auto row = keys_.row(point);
    if (word.end == keys_.columns() && !row.is_valid()) return kNoItem;
    uint64_t key = 0;
    for (int64_t column = word.begin; column < word.end; ++column) {
      key = key * (keys_.largest(column) + 1) + row[column];
    }
    if (word.part == Part::kLowHalf) key = static_cast<uint32_t>(key);
    if (word.part == Part::kHighHalf) key >>= 32;
    return key << index_bits_ | point;
  }

  // For items that hold the last word.
  SCENEOPS_INLINE bool differ(Item first, Item second, const KeyWord& word) const {
    if ((first ^ second) >> index_bits_ != 0) return true;
    const int64_t begin = word.part == Part::kWhole ? word.end : 0;
    if (begin == keys_.columns()) return false;
    const auto row = keys_.row(point_of(first));
    const auto other = keys_.row(point_of(second));
    for (int64_t column = begin; column < keys_.columns(); ++column) {
      if (row[column] != other[column]) return true;
    }
    return false;
  }

 private:
  SCENEOPS_INLINE KeyWord word_before(int64_t end) const {
    const uint64_t room = uint64_t{1} << (63 - index_bits_);
    if (keys_.largest(end - 1) >= room) return {end - 1, end, 32, Part::kLowHalf};
    int64_t begin = end - 1;
    uint64_t count = keys_.largest(begin) + 1;
    while (begin > 0 && keys_.largest(begin - 1) < room / count) {
      count *= keys_.largest(--begin) + 1;
    }
    return {begin, end, bit_width(count - 1), Part::kWhole};
  }

  const Keys& keys_;
  int index_bits_;
};

// The bits that each pass of a radix sort takes, when the fewest passes share them evenly.
SCENEOPS_INLINE int digit_bits(int key_bits, int most) {
  return key_bits == 0 ? 1 : ceil_div(key_bits, ceil_div(key_bits, most));
}

}  // namespace sceneops
