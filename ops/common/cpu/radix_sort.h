// A threaded, stable radix sort.

#pragma once

#include <bit>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "ops/common/cpu/parallel.h"
#include "ops/common/sort_keys.h"

namespace sceneops {

// Splits positions into one part for each thread, the same way in every phase.
class Parts {
 public:
  explicit Parts(int size) : size_(size), count_(max(min(thread_count(), size / kLeastSize), 1)) {}

  int count() const { return count_; }

  // Calls run(part, begin, end).
  template <class Run>
  void for_each(const Run& run) const {
    parallel_for(count_, 1, [&](int64_t first, int64_t last) {
      for (int64_t part = first; part < last; ++part) run(part, start(part), start(part + 1));
    });
  }

 private:
  static constexpr int kLeastSize = 8192;

  int start(int64_t part) const { return static_cast<int>(size_ * part / count_); }

  int size_;
  int count_;
};

// A stable sort by digit_of(item), which is below `bins`, or negative to leave the item out.
// Returns the number of items left.
template <class T, class DigitOf>
int sort_by_digit(const T* source, int size, int bins, const DigitOf& digit_of, T* target) {
  const Parts parts(size);
  std::vector<int> places(parts.count() * bins);
  parts.for_each([&](int64_t part, int begin, int end) {
    int* const counts = &places[part * bins];
    for (int i = begin; i < end; ++i) {
      if (const int digit = digit_of(source[i]); digit >= 0) ++counts[digit];
    }
  });
  int total = 0;
  for (int bin = 0; bin < bins; ++bin) {
    for (size_t at = bin; at < places.size(); at += bins) total += std::exchange(places[at], total);
  }
  parts.for_each([&](int64_t part, int begin, int end) {
    int* const next = &places[part * bins];
    for (int i = begin; i < end; ++i) {
      if (const int digit = digit_of(source[i]); digit >= 0) target[next[digit]++] = source[i];
    }
  });
  return total;
}

struct KeepAll {
  bool operator()(const auto& /*item*/) const { return true; }
};

// A stable sort by those bits of key_of(item) that are set in `bits`. Returns the items that it
// keeps, which lie in their own array or in the spare one.
template <class T, class KeyOf = std::identity, class Keeps = KeepAll>
std::span<T> sort_by_bits(std::span<T> items, T* spare, uint64_t bits, const KeyOf& key_of = {},
                          const Keeps& keeps = {}) {
  // A bin costs about as much as an item, so few items take short digits.
  const int most_bits = max(min(bit_width(items.size()) - 1, 11), 4);
  // With no bit left, the shift must still be below 64.
  const auto lowest_of = [](uint64_t left) { return std::countr_zero(left) % 64; };
  const int width = digit_bits(bit_width(bits >> lowest_of(bits)), most_bits);
  // Even with no bit to sort by, one pass leaves items out.
  do {
    const int shift = lowest_of(bits);
    const uint64_t mask = bits >> shift & ((1 << width) - 1);
    bits ^= mask << shift;
    const auto digit_of = [=](const T& item) {
      return keeps(item) ? static_cast<uint16_t>(key_of(item) >> shift & mask) : -1;
    };
    const int size =
        sort_by_digit(items.data(), static_cast<int>(items.size()), 1 << width, digit_of, spare);
    items = {std::exchange(spare, items.data()), static_cast<size_t>(size)};
  } while (bits != 0);
  return items;
}

// A stable sort by an unsigned key, on only the bits in which the keys differ.
template <class T, class KeyOf>
void sort_by_key(std::vector<T>& items, const KeyOf& key_of) {
  decltype(key_of(items[0])) differing = 0;
  for (const T& item : items) differing |= key_of(item) ^ key_of(items[0]);
  if (differing == 0) return;

  std::vector<T> spare(items.size());
  if (sort_by_bits<T>(items, spare.data(), differing, key_of).data() == spare.data()) {
    items.swap(spare);
  }
}

// For sort_by_bits: fewer than 64 bits, from `lowest` up.
inline uint64_t bits_from(int lowest, int count) {
  return ((uint64_t{1} << count) - 1) << lowest;
}

}  // namespace sceneops
