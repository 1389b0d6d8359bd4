#include "ops/nms/cpu/order.h"

#include <algorithm>
#include <utility>

#include "ops/common/cpu/radix_sort.h"

namespace sceneops::nms_ops::cpu {
namespace {

constexpr auto kIsBefore = [](const Keyed& a, const Keyed& b) {
  return a.key != b.key ? a.key < b.key : a.id < b.id;
};

}  // namespace

void sort_by_key(std::vector<Keyed>& items) {
  constexpr size_t kLeastForRadix = 256;
  if (items.size() < kLeastForRadix) return std::sort(items.begin(), items.end(), kIsBefore);

  constexpr int kDigitBits = 10;
  constexpr uint64_t kDigitMask = (1 << kDigitBits) - 1;
  uint64_t varying = 0;
  for (const Keyed& item : items) varying |= item.key ^ items[0].key;
  std::vector<Keyed> moved(items.size());
  while (varying != 0) {
    const int shift = __builtin_ctzll(varying);
    varying &= ~(kDigitMask << shift);
    const auto digit_of = [shift](const Keyed& item) {
      return static_cast<int>(item.key >> shift & kDigitMask);
    };
    sort_by_digit(items.data(), static_cast<int>(items.size()), kDigitMask + 1, digit_of,
                  moved.data());
    items.swap(moved);
  }
}

LazyOrder::LazyOrder(std::vector<Keyed> items, int expected) : items_(std::move(items)) {
  constexpr int64_t kLeastHead = 1024;
  const int64_t head = std::max(4 * int64_t{expected}, kLeastHead);
  if (16 * head < size()) {
    sort_first(head);
  } else {
    sort_by_key(items_);
    sorted_ = size();
  }
}

void LazyOrder::sort_first(int64_t count) {
  const auto first = items_.begin() + sorted_;
  sorted_ = static_cast<int>(std::min<int64_t>(count, size()));
  const auto last = items_.begin() + sorted_;
  // A heap of the few that are wanted rejects most of the others with one comparison.
  if (64 * (last - first) < items_.end() - first) {
    std::partial_sort(first, last, items_.end(), kIsBefore);
  } else {
    std::nth_element(first, last, items_.end(), kIsBefore);
    std::sort(first, last, kIsBefore);
  }
}

}  // namespace sceneops::nms_ops::cpu
