// Builds a SiteTrie in one cooperative launch. For each level, every key sets its bit, and a prefix
// sum over the bits gives the children their places.

#include "ops/common/cuda/scan.cuh"
#include "ops/common/cuda/vector.cuh"
#include "ops/sparse/kernels.h"

namespace sceneops::sparse_ops {
namespace {

using Node = SiteTrie::Node;

// Consecutive warps' rows go to different blocks, so that few rows use every multiprocessor too.
__device__ __forceinline__ int64_t first_row() {
  return (int64_t{warp_index()} * gridDim.x + blockIdx.x) * kWarpSize + lane_index();
}

// A source of keys calls visit(key, site) for those of one of its rows.

struct GivenKeys : GivenSites {
  static constexpr bool kAreGiven = true;
  int* order;

  __device__ __forceinline__ int64_t size() const { return rows; }
  __device__ __forceinline__ int earlier_fault() const { return kNoFault; }

  template <class Visit>
  __device__ __forceinline__ void keys_of(const Grid& grid, int64_t row, Visit visit) const {
    if (mask != nullptr && !mask[row]) return;
    const Site site = grid.read(sites, row);
    visit(grid.key_of(site), site);
  }
};

struct ReachedKeys : ReachedSites {
  static constexpr bool kAreGiven = false;
  const Status* inputs;

  __device__ __forceinline__ int64_t size() const { return rows.size(); }
  __device__ __forceinline__ int earlier_fault() const { return inputs->fault; }

  template <class Visit>
  __device__ __forceinline__ void keys_of(const Grid& grid, int64_t row, Visit visit) const {
    reach.for_each_window(grid.read(sites, row), [&](const Site& window) {
      if (const int64_t key = grid.key_of(window); key != kNoKey) visit(key, window);
    });
  }
};

template <class Keys>
struct TrieBuild : TrieParams {
  Keys keys;
  int64_t* block_totals;

  __device__ __forceinline__ void clear(int level, int64_t count) const {
    for (int64_t i = thread_in_grid(); i < count; i += threads_in_grid())
      trie.level_at(level)[i] = {};
  }

  __device__ __forceinline__ void report(Fault fault) const {
    atomicMax(&status->fault, static_cast<int>(fault));
  }

  __device__ __forceinline__ void set_bits(int level) const {
    for (int64_t row = first_row(), end = keys.size(); row < end; row += threads_in_grid()) {
      // Consecutive keys of one node share an atomic.
      int64_t held = 0;
      unsigned bits = 0;
      const auto flush = [&] {
        const int place = bits == 0 ? kAbsent : trie.place_of(held, level);
        if (place == kAbsent) return;
        const unsigned before = atomicOr(&trie.level_at(level)[place].bits, bits);
        if (Keys::kAreGiven && level == trie.depth - 1 && (before & bits) != 0) report(kBadSite);
      };
      keys.keys_of(grid, row, [&](int64_t key, const Site& /*site*/) {
        if (key == kNoKey) return report(kBadSite);
        if (trie.prefix(key ^ held, level) != 0) {
          flush();
          bits = 0;
        }
        held = key;
        bits |= 1U << trie.digit(key, level);
      });
      flush();
    }
  }

  // Returns the number of children that have room. Each warp takes a range of the nodes.
  __device__ __forceinline__ int64_t place_children(int level, int64_t count) const {
    __shared__ int64_t warp_totals[kCooperativeWarps];
    Node* const nodes = trie.level_at(level);
    const int64_t share = round_up(ceil_div(count, gridDim.x * kCooperativeWarps), kWarpSize);
    const int64_t begin = thread_in_grid() / kWarpSize * share;
    const int64_t end = min(begin + share, count);
    int64_t own = 0;
#pragma unroll 4
    for (int64_t i = begin + lane_index(); i < end; i += kWarpSize) own += __popc(nodes[i].bits);
    own = warp_sum(own);
    if (lane_index() == 0) warp_totals[warp_index()] = own;
    __syncthreads();
    int64_t before = lane_index() < warp_index() ? warp_totals[lane_index()] : 0;
    if (warp_index() == kCooperativeWarps - 1) {
      const int64_t in_block = warp_sum(before) + own;
      if (lane_index() == 0) block_totals[blockIdx.x] = in_block;
    }
    grid_sync();

    int64_t total = 0;
#pragma unroll 5
    for (unsigned block = lane_index(); block < gridDim.x; block += kWarpSize) {
      const int64_t in_block = block_totals[block];
      total += in_block;
      before += block < blockIdx.x ? in_block : 0;
    }
    before = warp_sum(before);
    total = warp_sum(total);
    for (int64_t first = begin; first < end && own > 0; first += kWarpSize) {
      const int64_t i = first + lane_index();
      const unsigned bits = i < end ? nodes[i].bits : 0;
      const int through = warp_inclusive_sum(__popc(bits));
      if (bits != 0) nodes[i] = node_of(bits, before + through - __popc(bits));
      before += shuffle(through, kWarpSize - 1);
    }
    if (total > trie.capacity && thread_in_grid() == 0) report(kOverflow);
    total = min(total, trie.capacity);
    if (level + 1 < trie.depth) clear(level + 1, total);
    return total;
  }

  // It forgets the children without room, so that no search finds them.
  __device__ __forceinline__ Node node_of(unsigned bits, int64_t first) const {
    while (bits != 0 && first + __popc(bits) > trie.capacity) take_bit(bits);
    return {bits, static_cast<int>(first)};
  }

  // Repeats write the same values. Going by the leaves would leave a dense region to few threads.
  __device__ __forceinline__ void write_sites() const {
    for (int64_t row = first_row(), end = keys.size(); row < end; row += threads_in_grid()) {
      keys.keys_of(grid, row, [&](int64_t key, const Site& site) {
        const int64_t place = key == kNoKey ? kAbsent : trie.place_of(key, trie.depth);
        if (place == kAbsent) return;
        if constexpr (Keys::kAreGiven) keys.order[place] = static_cast<int>(row);
        if (grid.axes < kAxes) return grid.write(sites, place, site);
        Vector<int, 1 + kAxes> values;
        Grid{kAxes, 0, {}}.write(values.values, 0, site);
        store_vector(sites + place * (1 + kAxes), values);
      });
    }
  }
};

template <class Keys>
__global__ void __launch_bounds__(kCooperativeThreads) trie_kernel(const TrieBuild<Keys> build) {
  const SiteTrie& trie = build.trie;
  build.clear(0, trie.roots);
  if (thread_in_grid() == 0) build.status->fault = build.keys.earlier_fault();
  int64_t count = trie.roots;
#pragma unroll 1
  for (int level = 0; level < trie.depth; ++level) {
    grid_sync();
    build.set_bits(level);
    grid_sync();
    count = build.place_children(level, count);
  }
  if (thread_in_grid() == 0) build.status->count = static_cast<int>(count);
  grid_sync();
  build.write_sites();
}

template <class Keys>
void launch_trie(const Gpu& gpu, const TrieParams& params, const Keys& keys, int64_t rows) {
  const SiteTrie& trie = params.trie;
  const int blocks = cooperative_blocks(gpu, max(8 * rows, trie.roots));
  const DeviceBuffer<int64_t> block_totals(blocks);
  launch_cooperative(trie_kernel<Keys>, gpu, blocks, kCooperativeThreads,
                     TrieBuild<Keys>{params, keys, block_totals.get()});
}

}  // namespace

void build_trie(const Gpu& gpu, const TrieParams& params, const GivenSites& given, int* order) {
  launch_trie(gpu, params, GivenKeys{given, order}, given.rows);
}

void build_trie(const Gpu& gpu, const TrieParams& params, const ReachedSites& reached,
                const Status* inputs) {
  launch_trie(gpu, params, ReachedKeys{reached, inputs}, reached.rows.capacity);
}

}  // namespace sceneops::sparse_ops
