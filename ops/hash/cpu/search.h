// The table's search, shaped for a CPU. Keys are compared and copied where they lie, at a constant
// width: a copy that is assembled word by word and then read whole waits for all earlier stores.

#pragma once

#include "ops/hash/table.h"

namespace sceneops::hash_ops::cpu {

// Returns run(kWords): the keys' width as a constant, or 0 if slots hold tags in their place.
template <int kWords = kMaxInline, class Run>
auto with_width(int words, Run run) {
  if constexpr (kWords > 0) {
    if (words != kWords) return with_width<kWords - 1>(words, run);
  }
  return run(std::integral_constant<int, kWords>());
}

struct HashedRow {
  const uint32_t* words;
  uint32_t home;
  uint32_t tag;
};

// Holds a copy of the table, so that no store of a byte makes the compiler read it again.
template <int kWords>
class Searcher {
 public:
  static constexpr int kInline = kWords > 0 ? inline_words(kWords) : 0;

  SCENEOPS_INLINE explicit Searcher(const Table& shared) : table(shared) {
    if constexpr (kWords > 0) table.words = kWords;
  }

  SCENEOPS_INLINE HashedRow hashed(const uint32_t* row) const {
    const Key<kInline> key = table.key_of<kInline>(row);
    return {row, key.home, key.tag};
  }

  // Calls use(row, key) for each row of the range, until that returns false.
  template <class Use>
  SCENEOPS_INLINE void for_each_key(const uint32_t* rows, int64_t begin, int64_t end,
                                    Use use) const {
    constexpr int64_t kAhead = 32;
    uint32_t homes[kAhead];
    uint32_t tags[kAhead];
    const auto fetch = [&](int64_t row) __attribute__((always_inline)) {
      const HashedRow key = hashed(rows + row * table.words);
      homes[static_cast<size_t>(row) % kAhead] = key.home;
      if constexpr (kWords == 0) tags[static_cast<size_t>(row) % kAhead] = key.tag;
      __builtin_prefetch(slot_at(key.home));
      __builtin_prefetch(slot_at(key.home) + 1);
    };
    for (int64_t row = begin; row < min(begin + kAhead, end); ++row) fetch(row);
    for (int64_t row = begin; row < end; ++row) {
      const size_t place = static_cast<size_t>(row) % kAhead;
      const HashedRow key{rows + row * table.words, homes[place], kWords == 0 ? tags[place] : 0};
      if (row + kAhead < end) fetch(row + kAhead);
      if (!use(row, key)) return;
    }
  }

  SCENEOPS_INLINE Slot<kInline>* slot_at(uint32_t place) const {
    return table.slot_at<kInline>(place);
  }

  // As Table::find.
  SCENEOPS_INLINE Hit find(const HashedRow& key, uint32_t probes) const {
    for (uint32_t place = key.home; probes > 0; --probes, place = table.next(place)) {
      const Slot<kInline>& slot = *slot_at(place);
      const int index = match(slot, key);
      if ((index != kNoIndex) | (slot.ref == kEmpty)) return {place, index};
    }
    return {0, kNoIndex};
  }

  SCENEOPS_INLINE void fill_slot(const HashedRow& key, uint32_t place, int index) const {
    Slot<kInline>& slot = *slot_at(place);
    slot.ref = index + kFirstIndex;
    if constexpr (kWords == 0) {
      slot.stored[0] = key.tag;
    } else {
      std::memcpy(slot.stored, key.words, kWords * sizeof(uint32_t));
      for (int i = kWords; i < kInline; ++i) slot.stored[i] = 0;
    }
  }

  SCENEOPS_INLINE void add(const HashedRow& key, uint32_t place, int index) const {
    fill_slot(key, place, index);
    std::memcpy(table.key_row(index), key.words, table.words * sizeof(uint32_t));
    table.live[index] = 1;
  }

  // The probes that lead from the key's home to this slot.
  SCENEOPS_INLINE int64_t probes_to(const HashedRow& key, uint32_t place) const {
    return 1 + int64_t{place} - key.home + (place < key.home ? table.slot_count : 0);
  }

  Table table;

 private:
  static SCENEOPS_INLINE uint64_t pair_at(const uint32_t* words) {
    uint64_t pair = 0;
    std::memcpy(&pair, words, sizeof(pair));
    return pair;
  }

  SCENEOPS_INLINE int match(const Slot<kInline>& slot, const HashedRow& key) const {
    if constexpr (kWords == 0) {
      return table.match(slot, {{key.tag}, key.home, key.tag, key.words});
    } else {
      uint64_t differences = kWords % 2 == 1 ? slot.stored[kWords - 1] ^ key.words[kWords - 1] : 0;
      for (int i = 0; i + 1 < kWords; i += 2) {
        differences |= pair_at(slot.stored + i) ^ pair_at(key.words + i);
      }
      for (int i = kWords; i < kInline; ++i) differences |= slot.stored[i];
      return differences == 0 ? table.index_of(slot.ref) : kNoIndex;
    }
  }
};

}  // namespace sceneops::hash_ops::cpu
