// A threaded, stable radix sort.

#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "ops/common/cpu/parallel.h"
#include "ops/common/sort_keys.h"

namespace sceneops {

// Positions cut into a part for each thread, the same way in every phase.
class Parts {
 public:
  explicit Parts(int size)
      : size_(size), count_(greater(lesser(at::get_num_threads(), size / kLeastSize), 1)) {}

  int count() const { return count_; }

  // Calls run(part, begin, end).
  template <class Run>
  void for_each(const Run& run) const {
    at::parallel_for(0, count_, 1, [&](int64_t first, int64_t last) {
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

// Sorts by `bits` bits from `shift` up, swapping the arrays as it goes, and leaves out kNoItem.
inline int sort_by_bits(std::unique_ptr<Item[]>& items, std::unique_ptr<Item[]>& spare, int size,
                        int shift, int bits) {
  const int step = digit_bits(bits, size < 1 << 14 ? 8 : 11);
  for (int done = 0; done < greater(bits, 1); done += step) {
    const auto digit_of = [lowest = shift + done, mask = (1 << step) - 1](Item item) {
      return item == kNoItem ? -1 : static_cast<int>(item >> lowest) & mask;
    };
    size = sort_by_digit(items.get(), size, 1 << step, digit_of, spare.get());
    std::swap(items, spare);
  }
  return size;
}

}  // namespace sceneops
