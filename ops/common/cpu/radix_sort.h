// A threaded, stable radix sort of the items of sort_keys.h.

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

// A stable sort by one digit that leaves out kNoItem. Returns the number of items left.
inline int sort_by_digit(const Item* source, int size, int shift, int bits, Item* target) {
  const Parts parts(size);
  const size_t bins = size_t{1} << bits;
  std::vector<int> places(parts.count() * bins);
  parts.for_each([&](int64_t part, int begin, int end) {
    int* const counts = &places[part * bins];
    for (int i = begin; i < end; ++i) {
      if (source[i] != kNoItem) ++counts[source[i] >> shift & (bins - 1)];
    }
  });
  int total = 0;
  for (size_t bin = 0; bin < bins; ++bin) {
    for (size_t at = bin; at < places.size(); at += bins) total += std::exchange(places[at], total);
  }
  parts.for_each([&](int64_t part, int begin, int end) {
    int* const next = &places[part * bins];
    for (int i = begin; i < end; ++i) {
      if (source[i] != kNoItem) target[next[source[i] >> shift & (bins - 1)]++] = source[i];
    }
  });
  return total;
}

// Sorts by `bits` bits from `shift` up, swapping the arrays as it goes. Returns as the above.
inline int sort_by_bits(std::unique_ptr<Item[]>& items, std::unique_ptr<Item[]>& spare, int size,
                        int shift, int bits) {
  const int step = digit_bits(bits, size < 1 << 14 ? 8 : 11);
  for (int done = 0; done < greater(bits, 1); done += step) {
    size = sort_by_digit(items.get(), size, shift + done, step, spare.get());
    std::swap(items, spare);
  }
  return size;
}

}  // namespace sceneops
