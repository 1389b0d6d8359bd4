// Builds a SiteTrie in one cooperative launch. For each level, every key sets its bit, and a prefix
// sum over the bits gives the children their places.

#include "ops/common/cuda/scan.cuh"
#include "ops/sparse/kernels.h"

namespace sceneops::sparse_ops {
namespace {

using Node = SiteTrie::Node;

// A source of keys calls visit(key) for those of one of its rows.

struct GivenKeys : GivenSites {
  static constexpr bool kAreGiven = true;
  int* order;

  __device__ __forceinline__ int64_t size() const { return rows; }
  __device__ __forceinline__ int earlier_fault() const { return kNoFault; }

  template <class Visit>
  __device__ __forceinline__ void keys_of(const Grid& grid, int64_t row, Visit visit) const {
    if (mask == nullptr || mask[row]) visit(grid.key_of(grid.read(sites, row)));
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
      if (const int64_t key = grid.key_of(window); key != kNoKey) visit(key);
    });
  }
};

template <class Keys>
struct TrieBuild : TrieParams {
  Keys keys;
  int64_t* block_totals;
  int64_t* prefixes;  // Of the nodes of two levels below the top, which take turns.

  __device__ __forceinline__ int64_t* prefixes_at(int level) const {
    return prefixes + (level - 1) % 2 * trie.capacity;
  }

  __device__ __forceinline__ void report(Fault fault) const {
    atomicMax(&status->fault, static_cast<int>(fault));
  }

  __device__ __forceinline__ void set_bits(int level) const {
    for (int64_t row = thread_in_grid(), end = keys.size(); row < end; row += threads_in_grid()) {
      // Consecutive keys of one node share an atomic.
      int64_t held = 0;
      unsigned bits = 0;
      const auto flush = [&] {
        const int place = bits == 0 ? kAbsent : trie.place_of(held, level);
        if (place == kAbsent) return;
        const unsigned before = atomicOr(&trie.level_at(level)[place].bits, bits);
        if (Keys::kAreGiven && level == trie.depth - 1 && (before & bits) != 0) report(kBadSite);
      };
      keys.keys_of(grid, row, [&](int64_t key) {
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
      if (bits != 0) open(level, i, bits, before + through - __popc(bits));
      before += shuffle(through, kWarpSize - 1);
    }
    if (total > trie.capacity && thread_in_grid() == 0) report(kOverflow);
    return min(total, trie.capacity);
  }

  // Makes a node's children. It forgets those without room, so that no search finds them.
  __device__ __forceinline__ void open(int level, int64_t node, unsigned bits,
                                       int64_t first) const {
    const int64_t base = (level == 0 ? node : prefixes_at(level)[node]) << SiteTrie::kDigitBits;
    const bool is_leaf = level == trie.depth - 1;
    Site origin = is_leaf ? grid.site_of(base) : Site{};  // Of digit 0, were it in the same line.
    unsigned rest = bits;
    for (int64_t place = first; rest != 0 && place < trie.capacity; ++place, rest &= rest - 1) {
      const int digit = __ffs(rest) - 1;
      if (!is_leaf) {
        trie.level_at(level + 1)[place] = {};
        prefixes_at(level + 1)[place] = base + digit;
        continue;
      }
      if (origin.at[2] + digit >= grid.size[2]) {
        origin = grid.site_of(base + digit);
        origin.at[2] -= digit;
      }
      grid.write(sites, place, {origin.batch, {origin.at[0], origin.at[1], origin.at[2] + digit}});
    }
    trie.level_at(level)[node] = {bits ^ rest, static_cast<int>(first)};
  }
};

template <class Keys>
__global__ void __launch_bounds__(kCooperativeThreads) trie_kernel(const TrieBuild<Keys> build) {
  const SiteTrie& trie = build.trie;
  for (int64_t i = thread_in_grid(); i < trie.roots; i += threads_in_grid()) trie.nodes[i] = {};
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

  if constexpr (Keys::kAreGiven) {
    grid_sync();
    for (int64_t row = thread_in_grid(); row < build.keys.rows; row += threads_in_grid()) {
      build.keys.keys_of(build.grid, row, [&](int64_t key) {
        if (key != kNoKey) build.keys.order[trie.place_of(key, trie.depth)] = static_cast<int>(row);
      });
    }
  }
}

template <class Keys>
void launch_trie(const Gpu& gpu, const TrieParams& params, const Keys& keys, int64_t rows) {
  const SiteTrie& trie = params.trie;
  const int blocks = cooperative_blocks(gpu, max(rows, trie.roots));
  const DeviceBuffer<int64_t> memory(blocks + min(trie.depth - 1, 2) * trie.capacity);
  launch_cooperative(trie_kernel<Keys>, gpu, blocks, kCooperativeThreads,
                     TrieBuild<Keys>{params, keys, memory.get(), memory.get() + blocks});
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
