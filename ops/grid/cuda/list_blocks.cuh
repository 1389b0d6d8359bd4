// Fills a BlockList in one cooperative launch:
//
//   1. Each box bids for its blocks in a hash table. The lowest box, and place in it, wins.
//   2. Each winner sets a bit in its box's mask.
//   3. A prefix sum over the masks gives each winner its row.

#pragma once

#include "ops/common/cuda/scan.cuh"
#include "ops/grid/block_boxes.h"

namespace sceneops::grid_ops::listing {

// A key has three coordinates. That of a whole box also has its sizes, and a flag above them.
constexpr int kCoordinateBits = 19;
constexpr int kSideBits = 2;
constexpr int kPlaceBits = kAxes * kSideBits;
constexpr int64_t kBias = 1 << (kCoordinateBits - 1);
constexpr uint64_t kBoxFlag = uint64_t{1} << 63;
constexpr uint64_t kFree = ~uint64_t{0};
constexpr int kMostProbes = 128;
constexpr int kMostBlocks = 256;
constexpr int kPending = -2;
static_assert(BlockList::kMostSide == 1 << kSideBits);

using Word = unsigned long long;

template <class Boxes>
struct Params : BlockList {
  Boxes boxes;
  Word* keys;
  unsigned* bids;  // A box's index, and below it a place in the box.
  Word* masks;
  int* starts;
  int* warp_ends;  // Within their blocks.
  volatile int* has_declined;
  int* result;

  // Returns whether the bid is the lowest so far.
  __device__ __forceinline__ bool bid_for(uint64_t key, unsigned bid) const {
    uint64_t hash = key * 0x9e3779b97f4a7c15;
    hash = (hash ^ hash >> 32) * 0xbf58476d1ce4e5b9 >> 32;
    for (int probe = 0; probe < kMostProbes; ++probe) {
      const uint64_t slot = (hash + probe) & (rows - 1);
      Word held = __ldcg(keys + slot);
      const unsigned lowest = __ldcg(bids + slot);
      if (held == kFree) held = atomicCAS(keys + slot, kFree, key);
      if (held == kFree || held == key) return bid < lowest && bid < atomicMin(bids + slot, bid);
    }
    *has_declined = 1;
    return false;
  }

  // Zero for a box without blocks.
  __device__ __forceinline__ uint64_t key_of_box(int item) const {
    const BlockBox box = boxes.box_of(item);
    if (box.sizes[0] == 0) return 0;
    uint64_t key = kBoxFlag;
    for (int axis = 0; axis < kAxes; ++axis) {
      if (box.sizes[axis] > kMostSide ||
          !is_inside(box.first[axis] + kBias, 2 * kBias - kMostSide)) {
        *has_declined = 1;
        return 0;
      }
      key |= static_cast<uint64_t>(box.first[axis] + kBias) << axis * kCoordinateBits |
             static_cast<uint64_t>(box.sizes[axis] - 1)
                 << (kAxes * kCoordinateBits + axis * kSideBits);
    }
    return key;
  }

  // The warp shares out the blocks of its lanes' boxes.
  __device__ __forceinline__ void bid_for_blocks(uint64_t own_key, int first_item) const {
    const auto side = [](uint64_t key, int axis) {
      return static_cast<int>(key >> (kAxes * kCoordinateBits + axis * kSideBits)) % kMostSide + 1;
    };
    const int volume = own_key == 0 ? 0 : side(own_key, 0) * side(own_key, 1) * side(own_key, 2);
    const int end = warp_inclusive_sum(volume);
    const int total = shuffle(end, kWarpSize - 1);
    for (int first = 0; first < total; first += kWarpSize) {
      const int index = min(first + lane_index(), total - 1);
      int owner = 0;
      for (int step = kWarpSize / 2; step > 0; step /= 2) {
        if (shuffle(end, owner + step - 1) <= index) owner += step;
      }
      const uint64_t box = shuffle(own_key, owner);
      const int place = index - shuffle(end - volume, owner);
      uint64_t key = box % (uint64_t{1} << kAxes * kCoordinateBits);
      for (int axis = 0, rest = place; axis < kAxes; rest /= side(box, axis++)) {
        key += static_cast<uint64_t>(rest % side(box, axis)) << axis * kCoordinateBits;
      }
      bid_for(key, (first_item + owner) << kPlaceBits | place);
    }
  }

  // Calls use(key, box, bit of its place) for each block.
  template <class Use>
  __device__ __forceinline__ void for_each_winner(Use use) const {
    for (int64_t slot = thread_in_grid(); slot < rows; slot += threads_in_grid()) {
      const Word key = __ldcg(keys + slot);
      const unsigned bid = __ldcg(bids + slot);
      if ((key & kBoxFlag) == 0) use(key, bid >> kPlaceBits, Word{1} << bid % (1 << kPlaceBits));
    }
  }
};

template <class Boxes>
__global__ void __launch_bounds__(kCooperativeThreads) list_kernel(const Params<Boxes> params) {
  const auto count = static_cast<int>(params.boxes.count());
  for (int64_t slot = thread_in_grid(); slot < params.rows; slot += threads_in_grid()) {
    params.keys[slot] = kFree;
    params.bids[slot] = UINT32_MAX;
  }
  if (thread_in_grid() == 0) *params.has_declined = 0;
  grid_sync();

  for (int first = thread_in_grid() - lane_index(); first < count; first += threads_in_grid()) {
    if (__any_sync(kFullMask, *params.has_declined)) break;
    const int item = first + lane_index();
    if (item < count) params.masks[item] = 0;
    const uint64_t key = item < count ? params.key_of_box(item) : 0;
    // A box that an earlier one equals can win nothing.
    const bool repeats = (shuffle(key, lane_index() - 1) == key) & (lane_index() > 0);
    const bool is_new = key != 0 && !repeats && params.bid_for(key, item);
    params.bid_for_blocks(is_new ? key : 0, first);
  }
  grid_sync();
  if (*params.has_declined) {
    if (thread_in_grid() == 0) *params.result = BlockList::kDeclined;
    return;
  }
  params.for_each_winner([&](Word, int item, Word bit) { atomicOr(params.masks + item, bit); });
  grid_sync();

  // Each warp numbers the winners of a span of its own. The sums before that are added below.
  const int warps = gridDim.x * kCooperativeWarps;
  const Span span = share_of(count, blockIdx.x * kCooperativeWarps + warp_index(), warps);
  int in_warp = 0;
  const auto winners_of = [&](int item) { return __popcll(__ldcg(params.masks + item)); };
  strided_loop(span, lane_index(), kWarpSize, 0, winners_of, [&](int item, int winners) {
    const int end = in_warp + warp_inclusive_sum(winners);
    if (winners > 0) params.starts[item] = end - winners;
    in_warp = shuffle(end, kWarpSize - 1);
  });
  __shared__ int warp_sums[kCooperativeWarps];
  if (lane_index() == 0) warp_sums[warp_index()] = in_warp;
  __syncthreads();
  if (warp_index() == 0) {
    params.warp_ends[blockIdx.x * kCooperativeWarps + lane_index()] =
        warp_inclusive_sum(warp_sums[lane_index()]);
  }
  grid_sync();

  __shared__ int block_starts[kMostBlocks];
  if (warp_index() == 0) {
    int total = 0;
    const auto sum_of = [&](int block) {
      return params.warp_ends[(block + 1) * kCooperativeWarps - 1];
    };
    strided_loop({0, static_cast<int>(gridDim.x)}, lane_index(), kWarpSize, 0, sum_of,
                 [&](int block, int sum) {
                   const int end = total + warp_inclusive_sum(sum);
                   block_starts[block] = end - sum;
                   total = shuffle(end, kWarpSize - 1);
                 });
    if (thread_in_grid() == 0) *params.result = total;
  }
  __syncthreads();

  params.for_each_winner([&](Word key, int item, Word bit) {
    const int warp = item / share_of(count, 0, warps).size();
    const int64_t row = block_starts[warp / kCooperativeWarps] +
                        (warp % kCooperativeWarps == 0 ? 0 : params.warp_ends[warp - 1]) +
                        params.starts[item] + __popcll(__ldcg(params.masks + item) & (bit - 1));
    for (int axis = 0; axis < kAxes; ++axis) {
      const int value = static_cast<int>(key >> axis * kCoordinateBits) & (2 * kBias - 1);
      if (params.key_bytes == sizeof(int)) {
        static_cast<int*>(params.blocks)[row * kAxes + axis] = value - kBias;
      } else {
        static_cast<int64_t*>(params.blocks)[row * kAxes + axis] = value - kBias;
      }
    }
  });
}

template <class Boxes>
int run(const Gpu& gpu, const Boxes& boxes, const BlockList& list) {
  const int blocks =
      min(cooperative_blocks(gpu, max(boxes.count(), list.rows / kBatch)), kMostBlocks);
  const PinnedBuffer<int> result(gpu, kPending);
  with_workspace([&](Workspace& workspace) {
    const Params<Boxes> params{list,
                               boxes,
                               workspace.take<Word>(list.rows),
                               workspace.take<unsigned>(list.rows),
                               workspace.take<Word>(boxes.count()),
                               workspace.take<int>(boxes.count()),
                               workspace.take<int>(blocks * kCooperativeWarps),
                               workspace.take<int>(1),
                               result.on_device()};
    if (!workspace.is_sizing()) {
      launch_cooperative(list_kernel<Boxes>, gpu, blocks, kCooperativeThreads, params);
    }
  });
  return result.poll();
}

}  // namespace sceneops::grid_ops::listing
