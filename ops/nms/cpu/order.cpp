#include "ops/nms/cpu/order.h"

#include <algorithm>

#include "ops/nms/cpu/sort.h"
#include "ops/nms/keys.h"

namespace sceneops::nms_ops::cpu {
namespace {

template <class T>
uint64_t item_of(const T* scores, int id) {
  return uint64_t{score_key(static_cast<float>(scores[id]))} << 32 | id;
}

template <class T>
std::vector<uint64_t> items_above(const T* scores, int count, T threshold) {
  // Most scores fail, and the compiler can vectorise the test of a whole block.
  constexpr int kBlock = 16;
  std::vector<uint64_t> items;
  for (int first = 0; first < count; first += kBlock) {
    if (first + kBlock <= count) {
      int passing = 0;
#pragma omp simd reduction(+ : passing)
      for (int i = 0; i < kBlock; ++i) passing += scores[first + i] > threshold ? 1 : 0;
      if (passing == 0) continue;
    }
    for (int id = first; id < min(first + kBlock, count); ++id) {
      if (scores[id] > threshold) items.push_back(item_of(scores, id));
    }
  }
  return items;
}

}  // namespace

LazyOrder::LazyOrder(const Problem& problem, int64_t image, int expected) {
  dispatch_float(problem.scores.element_bytes, [&]<class T>(T) {
    const int count = problem.layout.candidates();
    const T* scores = problem.scores.as<T>() + image * count;
    if constexpr (std::is_same_v<T, double>) wide_scores_ = scores;
    if (problem.score_threshold) {
      items_ = items_above(scores, count, static_cast<T>(*problem.score_threshold));
    } else {
      items_.resize(count);
      for (int id = 0; id < count; ++id) items_[id] = item_of(scores, id);
    }
  });
  constexpr int64_t kLeastHead = 1024;
  constexpr int kLeastForRadix = 64;
  const int64_t head = std::max(4 * int64_t{expected}, kLeastHead);
  if (16 * head < size() || size() < kLeastForRadix) {
    sort_first(head);
  } else {
    sort_all();
  }
}

std::vector<int> LazyOrder::all() {
  sort_first(size());
  std::vector<int> ids(items_.size());
  std::transform(items_.begin(), items_.end(), ids.begin(), id_of);
  return ids;
}

bool LazyOrder::is_before(uint64_t item, uint64_t other) const {
  if (wide_scores_ && (item ^ other) >> 32 == 0) {
    const uint64_t key = score_key(wide_scores_[id_of(item)]);
    const uint64_t other_key = score_key(wide_scores_[id_of(other)]);
    if (key != other_key) return key < other_key;
  }
  return item < other;
}

void LazyOrder::sort_first(int64_t count) {
  const auto before = [this](uint64_t item, uint64_t other) { return is_before(item, other); };
  const auto first = items_.begin() + sorted_;
  sorted_ = static_cast<int>(std::min<int64_t>(count, size()));
  const auto last = items_.begin() + sorted_;
  // A heap of the few that are wanted rejects most of the others with one comparison.
  if (64 * (last - first) < items_.end() - first) {
    std::partial_sort(first, last, items_.end(), before);
  } else {
    std::nth_element(first, last, items_.end(), before);
    std::sort(first, last, before);
  }
}

void LazyOrder::sort_all() {
  sort_by_key(items_, [](uint64_t item) { return static_cast<uint32_t>(item >> 32); });
  sorted_ = size();
  if (!wide_scores_) return;
  const auto before = [this](uint64_t item, uint64_t other) { return is_before(item, other); };
  for (auto first = items_.begin(); first != items_.end();) {
    const auto last = std::find_if(first + 1, items_.end(),
                                   [&](uint64_t item) { return (item ^ *first) >> 32 != 0; });
    if (!std::is_sorted(first, last, before)) std::sort(first, last, before);
    first = last;
  }
}

}  // namespace sceneops::nms_ops::cpu
