// A stable radix sort of the items of sort_keys.h, inside a cooperative kernel.
//
// In a pass, each block counts the digits of its share of the items, learns from the other blocks'
// counts where each digit goes, and moves its items there. That saves the dozen launches that CUB's
// sort takes, and the number of key bits can stay on the device. But CUB moves items faster, so
// presort() gives it the large inputs before the cooperative kernel starts.

#pragma once

#include <cub/thread/thread_search.cuh>

#include "ops/common/cuda/for_each.cuh"
#include "ops/common/cuda/scan.cuh"
#include "ops/common/sort_keys.h"

namespace sceneops {

constexpr int kDigitBits = 9;
constexpr int kBins = 1 << kDigitBits;
// Blocks also add their counts to those of a team, so that each reads few rows of counts.
constexpr int kTeamBlocks = 12;
static_assert(2 * kBins == kCooperativeThreads);

// Where CUB becomes faster, from whole operators timed both ways on an H200. It must carry the
// invalid points along, which our first pass drops. docs/architecture.md has the figures.
constexpr int kLeastForCub = 500'000;
constexpr int kLeastForCubWithInvalid = 3'500'000;

struct SortMemory {
  // `left_out` gets -1 at each point whose key is not valid. It is null if all are.
  SortMemory(Workspace& memory, int points, int blocks, int64_t* left_out = nullptr)
      : points(points),
        is_for_cub(points >= (left_out ? kLeastForCubWithInvalid : kLeastForCub)),
        left_out(left_out),
        teams(ceil_div(blocks, kTeamBlocks)),
        items(memory.take<Item>(points)),
        spare_items(memory.take<Item>(points)),
        block_counts(memory.take<int>(blocks * kBins)),
        team_counts(memory.take<int>(2 * teams * kBins)) {}

  // Passes alternate between two sets, so that one can be cleared while the other is in use.
  __device__ __forceinline__ int* team_counts_for(int pass) const {
    return team_counts + pass % 2 * teams * kBins;
  }

  // The first pass's must be cleared a grid barrier before the sort.
  __device__ __forceinline__ void clear_team_counts(int pass) const {
    if (const int64_t i = thread_in_grid(); i < teams * kBins) team_counts_for(pass)[i] = 0;
  }

  int points;
  bool is_for_cub;
  int64_t* left_out;
  int teams;
  Item* items;
  Item* spare_items;
  int* block_counts;
  int* team_counts;
};

// Sorts the items by their bits from `begin_bit` up to `end_bit`. May swap them with the spare
// ones.
void sort_with_cub(const Gpu& gpu, SortMemory& memory, int begin_bit, int end_bit);

// Gives each item the next word of its key.
template <class Keys>
struct WriteItem {
  Keys keys;
  SortMemory memory;
  KeyWord word;
  bool is_first_word;

  __device__ __forceinline__ void operator()(int64_t position) const {
    const ItemFormat<Keys> format(keys, memory.points);
    Item& item = memory.items[position];
    if (!is_first_word && item == kNoItem) return;
    item = format.item(is_first_word ? static_cast<int>(position) : format.point_of(item), word);
    if (item == kNoItem) memory.left_out[position] = -1;
  }
};

// Must be called if memory.is_for_cub. `on_host` are the same keys, with a largest() that the host
// can call.
template <class Keys>
void presort(const Gpu& gpu, const Keys& keys, const Keys& on_host, SortMemory& memory) {
  const ItemFormat<Keys> format(on_host, memory.points);
  KeyWord word = format.first_word();
  for (bool is_first = true;; is_first = false, word = format.word_after(word)) {
    for_each_item(gpu, memory.points, WriteItem<Keys>{keys, memory, word, is_first});
    // One more bit puts kNoItem last.
    const int bits = word.bits + (memory.left_out != nullptr ? 1 : 0);
    if (bits > 0) sort_with_cub(gpu, memory, format.index_bits(), format.index_bits() + bits);
    if (word.is_last()) return;
  }
}

class SortPass {
 public:
  __device__ __forceinline__ SortPass(const SortMemory& memory, int pass, int size, int shift,
                                      int bits)
      : memory_(memory),
        pass_(pass),
        share_(share_of(size, blockIdx.x, gridDim.x)),
        shift_(shift),
        mask_((1 << bits) - 1) {}

  // Calls use(position, item) on the way, with the item from load(position).
  template <class Load, class Use>
  __device__ __forceinline__ void count_digits(Load load, Use use) const {
    int* const counts = shared().starts;
    const int bin = threadIdx.x;
    if (bin < kBins) counts[bin] = 0;
    __syncthreads();
    strided_loop(share_, threadIdx.x, kCooperativeThreads, kNoItem, load,
                 [&](int position, Item item) {
                   if (position < share_.end) use(position, item);
                   if (item != kNoItem) atomicAdd(&counts[digit_of(item)], 1);
                 });
    memory_.clear_team_counts(pass_ + 1);
    __syncthreads();
    if (bin >= kBins) return;
    memory_.block_counts[blockIdx.x * kBins + bin] = counts[bin];
    if (counts[bin] != 0) {
      atomicAdd(memory_.team_counts_for(pass_) + blockIdx.x / kTeamBlocks * kBins + bin,
                counts[bin]);
    }
  }

  // After a grid barrier. Leaves out kNoItem, and returns the number of items left.
  __device__ __forceinline__ int move(const Item* source, Item* target) const {
    const int size = find_starts();
    unsigned moved = 0;
    for (int first = share_.begin; first < share_.end; first += kTile) {
      move_tile(source + first, min(share_.end - first, kTile), target, moved);
    }
    return size;
  }

 private:
  static constexpr int kTile = kBatch * kCooperativeThreads;
  // A tile's counts fit in 16 bits, so a word holds those of two bins.
  static constexpr int kBinPairs = kBins / 2;

  struct Shared {
    unsigned warp_counts[kCooperativeWarps][kBinPairs];
    int starts[kBins];
    int before_in_team[kBins];
    int warp_totals[kBins / kWarpSize];
  };

  static __device__ __forceinline__ Shared& shared() {
    __shared__ Shared memory;
    return memory;
  }

  __device__ __forceinline__ int digit_of(Item item) const {
    return static_cast<int>(item >> shift_) & mask_;
  }

  static __device__ __forceinline__ int half_for(int digit, unsigned pair) {
    return static_cast<int>(pair >> digit % 2 * 16 & 0xffff);
  }

  // Where this block's first item of each digit goes. Half of its threads add up teams, and half
  // the blocks of its own team.
  __device__ __forceinline__ int find_starts() const {
    const int bin = threadIdx.x % kBins;
    const bool adds_teams = threadIdx.x < kBins;
    const int team = blockIdx.x / kTeamBlocks;
    const int earlier_rows = adds_teams ? team : blockIdx.x % kTeamBlocks;
    const int rows = adds_teams ? memory_.teams : earlier_rows;
    const int* const counts = adds_teams ? memory_.team_counts_for(pass_)
                                         : memory_.block_counts + team * kTeamBlocks * kBins;
    int total = 0;
    int before = 0;
    for (int first = 0; first < rows; first += kTeamBlocks) {
#pragma unroll
      for (int row = first; row < first + kTeamBlocks; ++row) {
        const int count = row < rows ? counts[row * kBins + bin] : 0;
        total += count;
        before += row < earlier_rows ? count : 0;
      }
    }

    const int through_bin = warp_inclusive_sum(total);
    Shared& block = shared();
    if (!adds_teams) block.before_in_team[bin] = before;
    if (adds_teams && lane_index() == kWarpSize - 1) block.warp_totals[warp_index()] = through_bin;
    __syncthreads();
    const int lanes_total = lane_index() < kBins / kWarpSize ? block.warp_totals[lane_index()] : 0;
    const int in_earlier_warps = warp_sum(lane_index() < warp_index() ? lanes_total : 0);
    if (adds_teams) {
      block.starts[bin] =
          in_earlier_warps + through_bin - total + before + block.before_in_team[bin];
    }
    return warp_sum(lanes_total);
  }

  // How many earlier items of this warp have the item's digit. Adds the warp's to `counts`.
  __device__ __forceinline__ int rank_in_warp(Item item, unsigned* counts) const {
    const int digit = digit_of(item);
    unsigned peers = ballot(item != kNoItem);
#pragma unroll
    for (int bit = 0; bit < kDigitBits; ++bit) {
      const bool is_set = has_bit(digit, bit);
      const unsigned set = ballot(is_set);
      peers &= is_set ? set : ~set;
    }
    const int rank = lanes_before(peers);
    unsigned before = 0;
    if (item != kNoItem && rank == 0) {
      before = atomicAdd(&counts[digit / 2], __popc(peers) << digit % 2 * 16);
    }
    __syncwarp();
    return half_for(digit, shuffle(before, __ffs(peers) - 1)) + rank;
  }

  // `moved` carries the last tile's counts of this thread's two bins.
  __device__ __forceinline__ void move_tile(const Item* source, int size, Item* target,
                                            unsigned& moved) const {
    Shared& block = shared();
    unsigned* const counts = block.warp_counts[warp_index()];
    const int iterations = ceil_div(size, kCooperativeThreads);
    Item items[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int position = (warp_index() * iterations + i) * kWarpSize + lane_index();
      items[i] = i < iterations && position < size ? source[position] : kNoItem;
    }
#pragma unroll
    for (int pair = 0; pair < kBinPairs; pair += kWarpSize) counts[pair + lane_index()] = 0;
    __syncwarp();
    int ranks[kBatch] = {};
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (i < iterations) ranks[i] = rank_in_warp(items[i], counts);
    }
    __syncthreads();

    if (const int pair = threadIdx.x; pair < kBinPairs) {
      block.starts[2 * pair] += half_for(0, moved);
      block.starts[2 * pair + 1] += half_for(1, moved);
      moved = 0;
#pragma unroll
      for (int warp = 0; warp < kCooperativeWarps; ++warp) {
        const unsigned count = block.warp_counts[warp][pair];
        block.warp_counts[warp][pair] = moved;
        moved += count;
      }
    }
    __syncthreads();

#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (items[i] == kNoItem) continue;
      const int digit = digit_of(items[i]);
      target[block.starts[digit] + half_for(digit, counts[digit / 2]) + ranks[i]] = items[i];
    }
    __syncwarp();
  }

  const SortMemory& memory_;
  int pass_;
  Span share_;
  int shift_;
  int mask_;
};

// The valid points in the order of their keys.
template <class Keys>
class SortedPoints {
 public:
  // Sorts, and ends with a grid barrier; or finds the items as presort() has left them.
  __device__ __forceinline__ SortedPoints(const Keys& keys, const SortMemory& memory)
      : format_(keys, memory.points),
        word_(format_.first_word()),
        items_(memory.items),
        size_(memory.points) {
    if (memory.is_for_cub) {
      while (!word_.is_last()) word_ = format_.word_after(word_);
      size_ = cub::LowerBound(items_, size_, Item{kNoItem});
      return;
    }
    Item* spare = memory.spare_items;
    for (int pass = 0, done = 0;; ++pass) {
      const int bits = digit_bits(word_.bits, kDigitBits);
      const SortPass step(memory, pass, size_, format_.index_bits() + done, bits);
      if (done > 0) {
        step.count_digits([&](int position) { return items_[position]; }, [](int, Item) {});
      } else {
        step.count_digits(
            [&](int position) {
              return format_.item(pass > 0 ? point(position) : position, word_);
            },
            [&](int position, Item item) {
              items_[position] = item;
              if (item == kNoItem) memory.left_out[position] = -1;
            });
      }
      grid_sync();
      size_ = step.move(items_, spare);
      grid_sync();

      Item* const sorted = spare;
      spare = items_;
      items_ = sorted;
      done += bits;
      if (done < word_.bits) continue;
      if (word_.is_last()) return;
      word_ = format_.word_after(word_);
      done = 0;
    }
  }

  __device__ __forceinline__ int size() const { return size_; }

  __device__ __forceinline__ int point(int position) const {
    return format_.point_of(items_[position]);
  }

  // The first point with each key is flagged.
  __device__ __forceinline__ Entry entry(int position) const {
    const Item item = items_[position];
    const Item before = items_[max(position - 1, 0)];
    return {format_.point_of(item), position == 0 || format_.differ(before, item, word_)};
  }

 private:
  ItemFormat<Keys> format_;
  KeyWord word_;
  Item* items_;
  int size_;
};

}  // namespace sceneops
