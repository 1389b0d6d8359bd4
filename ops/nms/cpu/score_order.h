// An image's candidates in order of falling score. They are radix sorted, or, if only the first few
// will be read, sorted lazily.

#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "ops/common/cpu/radix_sort.h"
#include "ops/nms/kernels.h"
#include "ops/nms/keys.h"

namespace sceneops::nms_ops::cpu {

class ScoreOrder {
 public:
  // Of the image's candidates, about `expected` will be read.
  ScoreOrder(const NmsParams& params, int64_t image, int expected) {
    dispatch_float(params.scores.element_bytes, [&]<class T>(T) {
      const int count = params.layout.candidates();
      const T* scores = params.scores.row<T>(0) + image * count;
      if constexpr (std::is_same_v<T, double>) double_scores_ = scores;
      if (params.score_threshold) {
        items_ = items_above(scores, count, static_cast<T>(*params.score_threshold));
      } else {
        items_.resize(count);
        for (int id = 0; id < count; ++id) items_[id] = item_of(scores, id);
      }
    });
    constexpr int64_t kMinHead = 1024;
    constexpr int kMinForRadix = 64;
    const int64_t head = std::max(4 * int64_t{expected}, kMinHead);
    if (16 * head < size() || size() < kMinForRadix) {
      sort_first(head);
    } else {
      sort_all();
    }
  }

  int size() const { return static_cast<int>(items_.size()); }

  int operator[](int rank) {
    if (rank >= sorted_) sort_first(4 * int64_t{rank});
    return id_of(items_[rank]);
  }

  // The ids, in order.
  std::vector<int> all() {
    sort_first(size());
    std::vector<int> ids(items_.size());
    std::transform(items_.begin(), items_.end(), ids.begin(), id_of);
    return ids;
  }

 private:
  template <class T>
  static uint64_t item_of(const T* scores, int id) {
    return uint64_t{score_key(static_cast<float>(scores[id]))} << 32 | id;
  }

  template <class T>
  static std::vector<uint64_t> items_above(const T* scores, int count, T threshold) {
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

  static int id_of(uint64_t item) {
    return static_cast<int>(item & INT32_MAX);
  }

  bool is_before(uint64_t item, uint64_t other) const {
    if (double_scores_ && (item ^ other) >> 32 == 0) {
      const uint64_t key = score_key(double_scores_[id_of(item)]);
      const uint64_t other_key = score_key(double_scores_[id_of(other)]);
      if (key != other_key) return key < other_key;
    }
    return item < other;
  }

  void sort_first(int64_t count) {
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

  void sort_all() {
    sort_by_key(items_, [](uint64_t item) { return static_cast<uint32_t>(item >> 32); });
    sorted_ = size();
    if (!double_scores_) return;
    const auto before = [this](uint64_t item, uint64_t other) { return is_before(item, other); };
    for (auto first = items_.begin(); first != items_.end();) {
      const auto last = std::find_if(first + 1, items_.end(),
                                     [&](uint64_t item) { return (item ^ *first) >> 32 != 0; });
      if (!std::is_sorted(first, last, before)) std::sort(first, last, before);
      first = last;
    }
  }

  // Each item is the key of a score rounded to float32, above the id.
  std::vector<uint64_t> items_;
  // Null unless the scores are float64. They then break the ties between keys.
  const double* double_scores_ = nullptr;
  int sorted_ = 0;
};

}  // namespace sceneops::nms_ops::cpu
