#pragma once

#include <bit>
#include <cstdint>
#include <vector>

#include "ops/common/cpu/radix_sort.h"

namespace sceneops::nms_ops::cpu {

// A stable radix sort by an unsigned key, on just the bits in which the keys differ.
template <class T, class KeyOf>
void sort_by_key(std::vector<T>& items, const KeyOf& key_of) {
  const auto size = static_cast<int>(items.size());
  decltype(key_of(items[0])) differing = 0;
  for (const T& item : items) differing |= key_of(item) ^ key_of(items[0]);
  if (differing == 0) return;

  // A bin costs about as much as an item, so few items take short digits.
  const int most_bits = greater(lesser(bits_to_hold(size) - 1, 11), 4);
  const int bits = digit_bits(bits_to_hold(differing >> std::countr_zero(differing)), most_bits);
  const uint64_t mask = (1 << bits) - 1;
  std::vector<T> moved(size);
  for (uint64_t left = differing; left != 0;) {
    const int shift = std::countr_zero(left);
    left &= ~(mask << shift);
    const auto digit_of = [=](const T& item) {
      return static_cast<uint16_t>(key_of(item) >> shift & mask);
    };
    sort_by_digit(items.data(), size, 1 << bits, digit_of, moved.data());
    items.swap(moved);
  }
}

}  // namespace sceneops::nms_ops::cpu
