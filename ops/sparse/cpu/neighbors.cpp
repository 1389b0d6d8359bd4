// Neighbour maps from sorted keys. As the result's sites ascend, so do the keys that any one tap
// reads, so finding them is a merge.

#include <algorithm>
#include <numeric>
#include <vector>

#include "ops/common/cpu/radix_sort.h"
#include "ops/sparse/kernels.h"

namespace sceneops::sparse_ops {
namespace {

// Finds a run of `length` taps that are adjacent along x, for the sites from `begin` up to `end`.
void merge_run(const NeighborParams params, int64_t first_tap, int64_t length, int64_t begin,
               int64_t end) {
  const auto& [grid, keys, input_rows, count] = params.inputs;
  const Site offset = params.window.offset_of(first_tap);
  const int64_t taps = params.window.taps();
  int64_t next = -1;
  for (int64_t place = begin; place < end; ++place) {
    const int64_t row = params.order == nullptr ? place : params.order[place];
    Site start = params.window.input_of(grid.read(params.sites, row), offset);
    const auto skipped = max<int64_t>(-start.at[2], 0);
    start.at[2] += skipped;
    const int64_t first_key = grid.key_of(start);
    if (first_key == kNoKey) continue;
    // Past the end of the line, keys belong to the next one.
    const int64_t width = min(length - skipped, grid.size[2] - start.at[2]);

    if (next < 0) next = params.inputs.lower_bound(first_key);
    while (next < count && keys[next] < first_key) ++next;
    for (int64_t found = next; found < count && keys[found] - first_key < width; ++found) {
      params.neighbors[row * taps + first_tap + skipped + (keys[found] - first_key)] =
          static_cast<int>(input_rows[found]);
    }
  }
}

}  // namespace

void sort_keys(Cpu /*cpu*/, int64_t* keys, int64_t* rows, int64_t count) {
  // Every level after a strided layer is in order already.
  if (std::is_sorted(keys, keys + count)) return std::iota(rows, rows + count, 0);
  struct Entry {
    int64_t key;
    int64_t row;
  };
  std::vector<Entry> entries(count);
  for (int64_t row = 0; row < count; ++row) entries[row] = {keys[row], row};
  sort_by_key(entries,
              [](const Entry& entry) { return static_cast<uint64_t>(entry.key - kNoKey); });
  for (int64_t place = 0; place < count; ++place) {
    keys[place] = entries[place].key;
    rows[place] = entries[place].row;
  }
}

int64_t keep_distinct_keys(Cpu /*cpu*/, int64_t* keys, int64_t count, int64_t largest) {
  // Nearby inputs share most windows. A small table of recent keys spares the sort those repeats.
  constexpr int kSlotBits = 12;
  std::vector<int64_t> recent(1 << kSlotBits, kNoKey);
  int64_t kept = 0;
  for (int64_t place = 0; place < count; ++place) {
    const int64_t key = keys[place];
    int64_t& slot = recent[static_cast<uint64_t>(key) * 0x9e3779b97f4a7c15U >> (64 - kSlotBits)];
    keys[kept] = key;
    kept += static_cast<int>(key != kNoKey) & static_cast<int>(key != slot);
    slot = key;
  }
  std::vector<int64_t> spare(kept);
  const std::span<int64_t> sorted = sort_by_bits<int64_t>(
      {keys, static_cast<size_t>(kept)}, spare.data(), bits_from(0, bit_width(largest)));
  const auto distinct = std::unique(sorted.begin(), sorted.end()) - sorted.begin();
  if (sorted.data() != keys) std::copy_n(sorted.data(), distinct, keys);
  return distinct;
}

void find_neighbors(Cpu /*cpu*/, const NeighborParams& params) {
  const Window& window = params.window;
  const int64_t taps = window.taps();
  const int64_t length = window.dilation[2] == 1 ? window.size[2] : 1;
  parallel_ranges(params.rows, taps, [&](int64_t begin, int64_t end) {
    std::fill(params.neighbors + begin * taps, params.neighbors + end * taps, kAbsent);
  });
  balanced_ranges(params.rows, 8 * taps, [&](int64_t begin, int64_t end) {
    for (int64_t tap = 0; tap < taps; tap += length) merge_run(params, tap, length, begin, end);
  });
}

}  // namespace sceneops::sparse_ops
