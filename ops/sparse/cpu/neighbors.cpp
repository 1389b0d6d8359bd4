// Neighbour maps from sorted keys. As the result's sites ascend, so do the keys that any one tap
// reads, so finding them is a merge.

#include <algorithm>
#include <span>

#include "ops/common/cpu/radix_sort.h"
#include "ops/sparse/kernels.h"

namespace sceneops::sparse_ops {
namespace {

int64_t row_at(const int* order, int64_t place) {
  return order == nullptr ? place : order[place];
}

// Finds a run of `length` taps that are adjacent along x, for the sites from `begin` up to `end`.
void merge_run(const NeighborParams params, std::span<const int64_t> keys, int64_t first_tap,
               int64_t length, int64_t begin, int64_t end) {
  const Grid& grid = params.grid;
  const Site offset = params.window.offset_of(first_tap);
  const int64_t taps = params.window.taps();
  const int64_t count = std::ssize(keys);
  int64_t next = -1;
  for (int64_t place = begin; place < end; ++place) {
    Site start = params.window.input_of(grid.read(params.sites, place), offset);
    const auto skipped = max<int64_t>(-start.at[2], 0);
    start.at[2] += skipped;
    const int64_t first_key = grid.key_of(start);
    if (first_key == kNoKey) continue;
    // Past the end of the line, keys belong to the next one.
    const int64_t width = min(length - skipped, grid.size[2] - start.at[2]);

    if (next < 0) next = std::ranges::lower_bound(keys, first_key) - keys.begin();
    while (next < count && keys[next] < first_key) ++next;
    int* const entries = params.neighbors + row_at(params.order, place) * taps + first_tap;
    for (int64_t found = next; found < count && keys[found] - first_key < width; ++found) {
      entries[skipped + (keys[found] - first_key)] =
          static_cast<int>(row_at(params.input_order, found));
    }
  }
}

}  // namespace

std::vector<int64_t> sorted_keys(Cpu /*cpu*/, const Grid& grid, const GivenSites& given,
                                 int* order) {
  struct Entry {
    int64_t key;
    int row;
  };
  std::vector<Entry> entries;
  entries.reserve(given.rows);
  for (int row = 0; row < given.rows; ++row) {
    if (given.mask != nullptr && !given.mask[row]) continue;
    entries.push_back({grid.key_of(grid.read(given.sites, row)), row});
  }
  // Every level after a strided layer is in order already.
  if (!std::ranges::is_sorted(entries, {}, &Entry::key)) {
    sort_by_key(entries,
                [](const Entry& entry) { return static_cast<uint64_t>(entry.key - kNoKey); });
  }
  std::vector<int64_t> keys(entries.size());
  std::ranges::transform(entries, keys.begin(), &Entry::key);
  std::ranges::transform(entries, order, &Entry::row);
  return keys;
}

std::vector<int64_t> sorted_keys(Cpu /*cpu*/, const Grid& grid, const ReachedSites& reached) {
  // Nearby inputs share most windows. A small table of recent keys spares the sort those repeats.
  constexpr int kSlotBits = 12;
  std::vector<int64_t> recent(1 << kSlotBits, kNoKey);
  std::vector<int64_t> keys;
  for (int64_t row = 0; row < reached.rows.size(); ++row) {
    reached.reach.for_each_window(grid.read(reached.sites, row), [&](const Site& window) {
      const int64_t key = grid.key_of(window);
      int64_t& slot = recent[static_cast<uint64_t>(key) * 0x9e3779b97f4a7c15U >> (64 - kSlotBits)];
      if (key != kNoKey && key != slot) keys.push_back(slot = key);
    });
  }
  if (keys.empty()) return keys;
  std::vector<int64_t> spare(keys.size());
  const std::span<int64_t> sorted =
      sort_by_bits<int64_t>(keys, spare.data(), bits_from(0, bit_width(grid.cells() - 1)));
  return {sorted.begin(), std::unique(sorted.begin(), sorted.end())};
}

void write_sites(Cpu cpu, const Grid& grid, const std::vector<int64_t>& keys, int* sites) {
  for_each_item(cpu, std::ssize(keys), /*item_cost=*/32,
                [&](int64_t row) { grid.write(sites, row, grid.site_of(keys[row])); });
}

void find_neighbors(Cpu /*cpu*/, const NeighborParams& params, const std::vector<int64_t>& inputs) {
  const Window& window = params.window;
  const int64_t taps = window.taps();
  const int64_t length = window.dilation[2] == 1 ? window.size[2] : 1;
  parallel_ranges(params.rows.size(), taps, [&](int64_t begin, int64_t end) {
    std::fill(params.neighbors + begin * taps, params.neighbors + end * taps, kAbsent);
  });
  balanced_ranges(params.rows.size(), 8 * taps, [&](int64_t begin, int64_t end) {
    for (int64_t tap = 0; tap < taps; tap += length) {
      merge_run(params, inputs, tap, length, begin, end);
    }
  });
}

}  // namespace sceneops::sparse_ops
