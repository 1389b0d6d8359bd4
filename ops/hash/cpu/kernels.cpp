// The hash map on the CPU. A find is parallel. Inserts and erases are serial loops, which gives the
// order of first occurrence for free. The time goes to cache misses, so every loop prefetches.

#include "ops/hash/kernels.h"

#include "ops/common/cpu/parallel.h"

namespace sceneops::hash_ops {
namespace {

// Returns run(kWords): the keys' width as a constant, or 0 if slots hold tags in their place.
template <int kWords = kMaxInline, class Run>
auto dispatch_words(int words, Run run) {
  if constexpr (kWords > 0) {
    if (words != kWords) return dispatch_words<kWords - 1>(words, run);
  }
  return run(std::integral_constant<int, kWords>());
}

struct HashedRow {
  const uint32_t* words;
  uint32_t home;
  uint32_t tag;
};

// Table's probing, for a constant key width. Keys are compared and copied where they lie: a Key
// that is written word by word and then read whole would stall on store forwarding. It holds a copy
// of the Table, since a store through a byte pointer would make the compiler reload the original.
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

  // Calls use(row, key) for each row of the range, until that returns false. Home slots are
  // prefetched kAhead rows early.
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

  // The number of probes from the key's home to this slot.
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

constexpr int64_t kProbeCost = 16;

template <int kWords>
void find_keys(const Table& shared, const Batch& rows) {
  parallel_ranges(rows.count, kProbeCost, [&](int64_t begin, int64_t end) {
    const Searcher<kWords> map(shared);
    const Batch batch = rows;
    const uint32_t max_probes = shared.max_probes();
    map.for_each_key(batch.rows, begin, end, [&](int64_t row, const HashedRow& key) {
      batch.set_result(row, batch.is_usable(row) ? map.find(key, max_probes).index : kNoIndex);
      return true;
    });
  });
}

// Removes what the first `done` rows inserted. It goes backwards, so that emptying a slot never
// cuts the probe sequence of a key that is still there.
template <int kWords>
void undo_insert(const Table& table, const Batch& batch, int64_t done) {
  const Searcher<kWords> map(table);
  for (int64_t row = done - 1; row >= 0; --row) {
    if (!batch.flag[row]) continue;
    const Hit hit = map.find(map.hashed(batch.rows + row * table.words), table.slot_count);
    table.remove<Searcher<kWords>::kInline>(hit.slot, hit.index, kEmpty);
  }
  for (int64_t row = 0; row < batch.count; ++row) batch.set_result(row, kNoIndex);
}

template <int kWords>
InsertStatus insert_keys(const Table& shared, const Batch& rows) {
  const Searcher<kWords> map(shared);
  const Table& table = map.table;
  const Batch batch = rows;
  Meta meta = *table.meta;
  InsertStatus status = batch.is_usable(0) ? InsertStatus::kDone : InsertStatus::kDoesNotFit;
  int64_t done = 0;
  const int64_t end = status == InsertStatus::kDone ? batch.count : 0;
  map.for_each_key(batch.rows, 0, end, [&](int64_t row, const HashedRow& key) {
    const bool is_home_free = map.slot_at(key.home)->ref == kEmpty;
    Hit hit = is_home_free ? Hit{key.home, kNoIndex} : map.find(key, table.slot_count);
    const bool is_new = hit.index == kNoIndex;
    if (is_new) {
      if (meta.size == table.capacity) return done = row, status = InsertStatus::kDoesNotFit, false;
      hit.index = table.heap[meta.size];
      if (map.slot_at(hit.slot)->ref != kEmpty || !is_inside(hit.index, table.capacity) ||
          table.live[hit.index] != 0) {
        return done = row, status = InsertStatus::kCorrupt, false;
      }
      map.add(key, hit.slot, hit.index);
      ++meta.size;
      meta.max_probes = max(meta.max_probes, map.probes_to(key, hit.slot));
    }
    batch.index[row] = hit.index;
    batch.flag[row] = is_new;
    return true;
  });
  if (status == InsertStatus::kDone) {
    *table.meta = meta;
  } else {
    undo_insert<kWords>(shared, rows, done);
  }
  return status;
}

template <int kWords>
void rehash(const Table& shared) {
  const Searcher<kWords> map(shared);
  const Table& table = map.table;
  std::memset(table.slots, 0, sizeof(*map.slot_at(0)) * table.slot_count);
  table.meta->tombstones = 0;
  int64_t max_probes = 0;
  map.for_each_key(table.keys, 0, table.capacity, [&](int64_t index, const HashedRow& key) {
    if (table.live[index] == 0) return true;
    const Hit hit = map.find(key, table.slot_count);
    if (hit.index != kNoIndex) return table.meta->tombstones = kHoldsAKeyTwice, false;
    map.fill_slot(key, hit.slot, static_cast<int>(index));
    max_probes = max(max_probes, map.probes_to(key, hit.slot));
    return true;
  });
  table.meta->max_probes = max_probes;
}

template <int kWords>
void erase_keys(const Table& shared, const Batch batch) {
  const Searcher<kWords> map(shared);
  const Table& table = map.table;
  Meta meta = *table.meta;
  const uint32_t max_probes = table.max_probes();
  map.for_each_key(batch.rows, 0, batch.count, [&](int64_t row, const HashedRow& key) {
    const Hit hit =
        batch.is_usable(row) && meta.size > 0 ? map.find(key, max_probes) : Hit{0, kNoIndex};
    batch.set_result(row, hit.index);
    if (hit.index == kNoIndex) return true;
    table.remove<Searcher<kWords>::kInline>(hit.slot, hit.index, kTombstone);
    table.heap[--meta.size] = hit.index;
    ++meta.tombstones;
    return true;
  });
  *table.meta = meta;
  if (meta.tombstones > table.slot_count / 4) rehash<kWords>(shared);
}

}  // namespace

void find(Cpu /*cpu*/, const Table& table, const Batch& batch) {
  dispatch_words(table.words, [&](auto words) { find_keys<words.value>(table, batch); });
}

InsertStatus insert(Cpu /*cpu*/, const Table& table, const InsertParams& params) {
  const InsertStatus status = dispatch_words(
      table.words, [&](auto words) { return insert_keys<words.value>(table, params.batch); });
  *params.ok = status == InsertStatus::kDone;
  if (!*params.ok && !params.is_checked) ++table.meta->failed_inserts;
  return status;
}

void erase(Cpu /*cpu*/, const Table& table, const Batch& batch) {
  dispatch_words(table.words, [&](auto words) { erase_keys<words.value>(table, batch); });
}

void copy_rows(Cpu /*cpu*/, const CopyRowsParams& params) {
  const int64_t bytes = params.row_bytes;
  auto* const values = static_cast<std::byte*>(params.values);
  const auto copy = [&](void* target, const void* source) {
    source ? std::memcpy(target, source, bytes) : std::memset(target, 0, bytes);
  };
  parallel_ranges(params.batch.count, 4 + bytes / 8, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      void* const stored =
          static_cast<std::byte*>(params.storage) + params.batch.index[row] * bytes;
      void* const given = values ? values + row * bytes : nullptr;
      if (params.direction == Direction::kGather) {
        copy(given, params.batch.flag[row] ? stored : nullptr);
      } else if (params.batch.flag[row]) {
        copy(stored, given);
      }
    }
  });
}

}  // namespace sceneops::hash_ops
