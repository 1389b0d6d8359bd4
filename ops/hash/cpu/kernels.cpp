// Mutations are serial, which gives the order of first occurrence for free. The time goes to cache
// misses, so every loop fetches its slots well ahead.

#include "ops/hash/kernels.h"

#include "ops/common/cpu/parallel.h"

namespace sceneops::hash_ops {
namespace cpu {
namespace {

constexpr int64_t kProbeCost = 16;

// Calls use(row, key) for each row of the range, until that returns false.
template <int kInline, class Use>
SCENEOPS_INLINE void for_each_key(const Table& table, const uint32_t* rows, int64_t begin,
                                  int64_t end, Use use) {
  constexpr int64_t kAhead = 32;
  // Only hashes wait here: reading a key's words again costs less than copying them.
  uint32_t homes[kAhead] = {};
  uint32_t tags[kAhead] = {};
  for (int64_t row = begin - kAhead; row < end; ++row) {
    const size_t place = static_cast<size_t>(row) % kAhead;
    Key<kInline> key{{tags[place]}, homes[place], tags[place], nullptr};
    if (row + kAhead < end) {
      const Key<kInline> coming = table.key_of<kInline>(rows + (row + kAhead) * table.words);
      homes[place] = coming.home;
      if constexpr (kInline == 0) tags[place] = coming.tag;
      __builtin_prefetch(table.slot_at<kInline>(coming.home));
      __builtin_prefetch(table.slot_at<kInline>(coming.home) + 1);
    }
    if (row < begin) continue;
    key.row = rows + row * table.words;
    for (int i = 0; i < kInline; ++i) key.stored[i] = i < table.words ? key.row[i] : 0;
    if (!use(row, key)) return;
  }
}

// Returns run(kInline, kWords), where kWords is the keys' width if they fill their slots, or else
// 0.
template <class Run>
auto with_width(const Table& table, Run run) {
  return with_layout(table.words, [&](auto layout) {
    return table.words == layout ? run(layout, layout)
                                 : run(layout, std::integral_constant<int, 0>());
  });
}

// A copy, so that no store of a byte makes the compiler read it again, and with a constant width.
template <int kWords>
SCENEOPS_INLINE Table own_copy(Table table) {
  if constexpr (kWords > 0) table.words = kWords;
  return table;
}

template <int kInline, int kWords>
void find(const Table& shared, const Batch& rows) {
  parallel_ranges(rows.count, kProbeCost, [&](int64_t begin, int64_t end) {
    const Table table = own_copy<kWords>(shared);
    const Batch batch = rows;
    const uint32_t reach = table.reach();
    for_each_key<kInline>(table, batch.rows, begin, end, [&](int64_t row, const auto& key) {
      batch.answer(row, batch.is_usable(row) ? table.find(key, reach).index : kNoIndex);
      return true;
    });
  });
}

// The probes that lead from a key's home to this slot.
int64_t probes_to(const Table& table, uint32_t home, uint32_t slot) {
  return 1 + int64_t{slot} - home + (slot < home ? table.slot_count : 0);
}

template <int kInline, int kWords>
Outcome insert(const Table& shared, const Batch batch) {
  const Table table = own_copy<kWords>(shared);
  Meta meta = *table.meta;
  Outcome outcome = batch.is_usable(0) ? Outcome::kDone : Outcome::kDoesNotFit;
  int64_t done = 0;
  const int64_t end = outcome == Outcome::kDone ? batch.count : 0;
  for_each_key<kInline>(table, batch.rows, 0, end, [&](int64_t row, const auto& key) {
    Hit hit = table.find(key, table.slot_count);
    const bool is_new = hit.index == kNoIndex;
    if (is_new) {
      if (meta.size == table.capacity) return outcome = Outcome::kDoesNotFit, false;
      hit.index = table.heap[meta.size];
      if (table.slot_at<kInline>(hit.slot)->ref != kEmpty ||
          !is_inside(hit.index, table.capacity) || table.live[hit.index] != 0) {
        return outcome = Outcome::kCorrupt, false;
      }
      table.add(key, hit.slot, hit.index);
      ++meta.size;
      meta.reach = greater(meta.reach, probes_to(table, key.home, hit.slot));
    }
    batch.index[row] = hit.index;
    batch.flag[row] = is_new;
    ++done;
    return true;
  });
  if (outcome == Outcome::kDone) {
    *table.meta = meta;
    return outcome;
  }
  // Backwards, so that each key is still where its probes lead.
  for (int64_t row = done - 1; row >= 0; --row) {
    if (!batch.flag[row]) continue;
    const auto key = table.key_of<kInline>(batch.rows + row * table.words);
    const Hit hit = table.find(key, table.slot_count);
    table.remove<kInline>(hit.slot, hit.index, kEmpty);
  }
  for (int64_t row = 0; row < batch.count; ++row) batch.answer(row, kNoIndex);
  return outcome;
}

template <int kInline>
void drop_tombstones(const Table table) {
  std::memset(table.slots, 0, sizeof(Slot<kInline>) * table.slot_count);
  table.meta->tombstones = 0;
  int64_t reach = 0;
  for_each_key<kInline>(table, table.keys, 0, table.capacity, [&](int64_t index, const auto& key) {
    if (table.live[index] == 0) return true;
    const Hit hit = table.find(key, table.slot_count);
    if (hit.index != kNoIndex) return table.meta->tombstones = kHoldsAKeyTwice, false;
    *table.slot_at<kInline>(hit.slot) = key.slot(index + kFirstIndex);
    reach = greater(reach, probes_to(table, key.home, hit.slot));
    return true;
  });
  table.meta->reach = reach;
}

template <int kInline>
void erase(const Table table, const Batch batch) {
  Meta meta = *table.meta;
  const uint32_t reach = table.reach();
  for_each_key<kInline>(table, batch.rows, 0, batch.count, [&](int64_t row, const auto& key) {
    const Hit hit =
        batch.is_usable(row) && meta.size > 0 ? table.find(key, reach) : Hit{0, kNoIndex};
    batch.answer(row, hit.index);
    if (hit.index == kNoIndex) return true;
    table.remove<kInline>(hit.slot, hit.index, kTombstone);
    table.heap[--meta.size] = hit.index;
    ++meta.tombstones;
    return true;
  });
  *table.meta = meta;
  if (meta.tombstones > table.slot_count / 4) drop_tombstones<kInline>(table);
}

}  // namespace
}  // namespace cpu

template <>
void CpuKernels::find(c10::Device /*device*/, const Table& table, const Batch& batch) {
  cpu::with_width(
      table, [&](auto layout, auto words) { cpu::find<layout.value, words.value>(table, batch); });
}

template <>
Outcome CpuKernels::insert(c10::Device /*device*/, const Table& table, const Insertion& insertion) {
  const Outcome outcome = cpu::with_width(table, [&](auto layout, auto words) {
    return cpu::insert<layout.value, words.value>(table, insertion.batch);
  });
  *insertion.ok = outcome == Outcome::kDone;
  if (!*insertion.ok && !insertion.is_checked) ++table.meta->failed_inserts;
  return outcome;
}

template <>
void CpuKernels::erase(c10::Device /*device*/, const Table& table, const Batch& batch) {
  with_layout(table.words, [&](auto words) { cpu::erase<words.value>(table, batch); });
}

template <>
void CpuKernels::write_rows(c10::Device /*device*/, const RowWrites& writes) {
  const int64_t bytes = writes.row_bytes;
  const auto* values = static_cast<const std::byte*>(writes.values);
  parallel_ranges(writes.batch.count, 4 + bytes / 8, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      if (!writes.batch.flag[row]) continue;
      void* const target =
          static_cast<std::byte*>(writes.storage) + writes.batch.index[row] * bytes;
      values ? std::memcpy(target, values + row * bytes, bytes) : std::memset(target, 0, bytes);
    }
  });
}

}  // namespace sceneops::hash_ops
