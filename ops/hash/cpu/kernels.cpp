// Mutations are serial, which gives the order of first occurrence for free. The time goes to cache
// misses, so every loop fetches its slots well ahead.

#include "ops/hash/kernels.h"

#include "ops/common/cpu/parallel.h"
#include "ops/hash/cpu/search.h"

namespace sceneops::hash_ops {
namespace cpu {
namespace {

constexpr int64_t kProbeCost = 16;

template <int kWords>
void find(const Table& shared, const Batch& rows) {
  parallel_ranges(rows.count, kProbeCost, [&](int64_t begin, int64_t end) {
    const Searcher<kWords> map(shared);
    const Batch batch = rows;
    const uint32_t reach = shared.reach();
    map.for_each_key(batch.rows, begin, end, [&](int64_t row, const HashedRow& key) {
      batch.answer(row, batch.is_usable(row) ? map.find(key, reach).index : kNoIndex);
      return true;
    });
  });
}

// Takes back the first `done` rows of an insert: backwards, so that each key is still where its
// probes lead.
template <int kWords>
void undo(const Table& table, const Batch& batch, int64_t done) {
  const Searcher<kWords> map(table);
  for (int64_t row = done - 1; row >= 0; --row) {
    if (!batch.flag[row]) continue;
    const Hit hit = map.find(map.hashed(batch.rows + row * table.words), table.slot_count);
    table.remove<Searcher<kWords>::kInline>(hit.slot, hit.index, kEmpty);
  }
  for (int64_t row = 0; row < batch.count; ++row) batch.answer(row, kNoIndex);
}

template <int kWords>
Outcome insert(const Table& shared, const Batch& rows) {
  const Searcher<kWords> map(shared);
  const Table& table = map.table;
  const Batch batch = rows;
  Meta meta = *table.meta;
  Outcome outcome = batch.is_usable(0) ? Outcome::kDone : Outcome::kDoesNotFit;
  int64_t done = 0;
  const int64_t end = outcome == Outcome::kDone ? batch.count : 0;
  map.for_each_key(batch.rows, 0, end, [&](int64_t row, const HashedRow& key) {
    const bool is_home_free = map.slot_at(key.home)->ref == kEmpty;
    Hit hit = is_home_free ? Hit{key.home, kNoIndex} : map.find(key, table.slot_count);
    const bool is_new = hit.index == kNoIndex;
    if (is_new) {
      if (meta.size == table.capacity) return done = row, outcome = Outcome::kDoesNotFit, false;
      hit.index = table.heap[meta.size];
      if (map.slot_at(hit.slot)->ref != kEmpty || !is_inside(hit.index, table.capacity) ||
          table.live[hit.index] != 0) {
        return done = row, outcome = Outcome::kCorrupt, false;
      }
      map.add(key, hit.slot, hit.index);
      ++meta.size;
      meta.reach = max(meta.reach, map.probes_to(key, hit.slot));
    }
    batch.index[row] = hit.index;
    batch.flag[row] = is_new;
    return true;
  });
  if (outcome == Outcome::kDone) {
    *table.meta = meta;
  } else {
    undo<kWords>(shared, rows, done);
  }
  return outcome;
}

template <int kWords>
void drop_tombstones(const Table& shared) {
  const Searcher<kWords> map(shared);
  const Table& table = map.table;
  std::memset(table.slots, 0, sizeof(*map.slot_at(0)) * table.slot_count);
  table.meta->tombstones = 0;
  int64_t reach = 0;
  map.for_each_key(table.keys, 0, table.capacity, [&](int64_t index, const HashedRow& key) {
    if (table.live[index] == 0) return true;
    const Hit hit = map.find(key, table.slot_count);
    if (hit.index != kNoIndex) return table.meta->tombstones = kHoldsAKeyTwice, false;
    map.fill_slot(key, hit.slot, static_cast<int>(index));
    reach = max(reach, map.probes_to(key, hit.slot));
    return true;
  });
  table.meta->reach = reach;
}

template <int kWords>
void erase(const Table& shared, const Batch batch) {
  const Searcher<kWords> map(shared);
  const Table& table = map.table;
  Meta meta = *table.meta;
  const uint32_t reach = table.reach();
  map.for_each_key(batch.rows, 0, batch.count, [&](int64_t row, const HashedRow& key) {
    const Hit hit = batch.is_usable(row) && meta.size > 0 ? map.find(key, reach) : Hit{0, kNoIndex};
    batch.answer(row, hit.index);
    if (hit.index == kNoIndex) return true;
    table.remove<Searcher<kWords>::kInline>(hit.slot, hit.index, kTombstone);
    table.heap[--meta.size] = hit.index;
    ++meta.tombstones;
    return true;
  });
  *table.meta = meta;
  if (meta.tombstones > table.slot_count / 4) drop_tombstones<kWords>(shared);
}

}  // namespace
}  // namespace cpu

template <>
void CpuKernels::find(c10::Device /*device*/, const Table& table, const Batch& batch) {
  cpu::with_width(table.words, [&](auto words) { cpu::find<words.value>(table, batch); });
}

template <>
Outcome CpuKernels::insert(c10::Device /*device*/, const Table& table, const Insertion& insertion) {
  const Outcome outcome = cpu::with_width(
      table.words, [&](auto words) { return cpu::insert<words.value>(table, insertion.batch); });
  *insertion.ok = outcome == Outcome::kDone;
  if (!*insertion.ok && !insertion.is_checked) ++table.meta->failed_inserts;
  return outcome;
}

template <>
void CpuKernels::erase(c10::Device /*device*/, const Table& table, const Batch& batch) {
  cpu::with_width(table.words, [&](auto words) { cpu::erase<words.value>(table, batch); });
}

template <>
void CpuKernels::copy_rows(c10::Device /*device*/, const RowCopies& copies) {
  const int64_t bytes = copies.row_bytes;
  auto* const values = static_cast<std::byte*>(copies.values);
  const auto copy = [&](void* target, const void* source) {
    source ? std::memcpy(target, source, bytes) : std::memset(target, 0, bytes);
  };
  parallel_ranges(copies.batch.count, 4 + bytes / 8, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      void* const stored =
          static_cast<std::byte*>(copies.storage) + copies.batch.index[row] * bytes;
      void* const given = values ? values + row * bytes : nullptr;
      if (copies.direction == Direction::kGather) {
        copy(given, copies.batch.flag[row] ? stored : nullptr);
      } else if (copies.batch.flag[row]) {
        copy(stored, given);
      }
    }
  });
}

}  // namespace sceneops::hash_ops
