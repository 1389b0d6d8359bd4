// A merge sort in one cooperative launch. CUB's sorts need the number of items on the host, and
// their dozen launches cost more than the whole of a small NMS.
//
// An item holds its id below its key, so all items differ, and an item's position is the number of
// smaller ones. That is counted within short runs, and found by binary searches when runs are
// merged.

#include <cooperative_groups.h>

#include "ops/common/cuda/cooperative.cuh"
#include "ops/common/cuda/warp.cuh"
#include "ops/nms/cuda/stages.h"
#include "ops/nms/keys.h"

namespace sceneops::nms_ops::cuda {
namespace {

constexpr int kRun = 256;
constexpr int kLanesInRun = kCooperativeThreads / kRun;

// Value is a score, or an integer key.
template <class Value>
struct SortParams {
  using Item = std::conditional_t<sizeof(Value) == 4, uint64_t, unsigned __int128>;

  const Value* values;
  Value threshold;
  int64_t images;
  Item* items;
  Item* spare_items;
  SortedIds order;

  __device__ static Item item(Value value, int id) {
    if constexpr (std::is_integral_v<Value>) {
      return Item{value} << 32 | static_cast<unsigned>(id);
    } else {
      return Item{score_key(value)} << 32 | static_cast<unsigned>(id);
    }
  }

  __device__ int count(int64_t image) const {
    return order.counts ? order.counts[image] : order.capacity;
  }

  // The last pass keeps only the ids.
  __device__ void store(Item* target, bool is_last, int64_t position, Item item) const {
    if (is_last) {
      order.ids[position] = static_cast<int>(static_cast<unsigned>(item));
    } else {
      target[position] = item;
    }
  }
};

// Compacts the items above the score threshold, in any order.
template <class Value>
__device__ void gather_candidates(const SortParams<Value>& params) {
  constexpr int kLoads = 8;
  constexpr int kSpan = kLoads * kWarpSize;
  const int capacity = params.order.capacity;
  const int spans = ceil_div(capacity, kSpan);
  for (int64_t span = thread_in_grid() / kWarpSize; span < params.images * spans;
       span += threads_in_grid() / kWarpSize) {
    const int64_t image = span / spans;
    const int first = static_cast<int>(span - image * spans) * kSpan + lane_index();
    Value values[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const int id = first + i * kWarpSize;
      values[i] = id < capacity ? params.values[image * capacity + id] : params.threshold;
    }
    unsigned passing[kLoads];
    int total = 0;
#pragma unroll
    for (int i = 0; i < kLoads; ++i)
      total += __popc(passing[i] = ballot(values[i] > params.threshold));
    if (total == 0) continue;

    int next = shuffle(lane_index() == 0 ? atomicAdd(params.order.counts + image, total) : 0, 0);
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (has_bit(passing[i], lane_index())) {
        params.items[image * capacity + next + lanes_before(passing[i])] =
            params.item(values[i], first + i * kWarpSize);
      }
      next += __popc(passing[i]);
    }
  }
}

template <class Value>
__device__ int max_count(const SortParams<Value>& params) {
  __shared__ int greatest;
  if (threadIdx.x == 0) greatest = 0;
  __syncthreads();
  for (int64_t image = threadIdx.x; image < params.images; image += blockDim.x) {
    atomicMax(&greatest, params.count(image));
  }
  __syncthreads();
  return greatest;
}

template <class Value>
__device__ void sort_runs(const SortParams<Value>& params, int longest) {
  using Item = typename SortParams<Value>::Item;
  __shared__ Item run[kRun];
  const int runs = ceil_div(longest, kRun);
  for (int64_t work = blockIdx.x; work < params.images * runs; work += gridDim.x) {
    const int64_t image = work / runs;
    const int first = static_cast<int>(work - image * runs) * kRun;
    const int length = params.count(image) - first;
    if (length <= 0) continue;
    const int64_t start = image * params.order.capacity + first;
    if (const int i = threadIdx.x; i < kRun) {
      run[i] = i >= length           ? ~Item{0}
               : params.order.counts ? params.items[start + i]
                                     : params.item(params.values[start + i], first + i);
    }
    __syncthreads();

    const int index = threadIdx.x / kLanesInRun;
    const int part = threadIdx.x % kLanesInRun;
    const Item item = run[index];
    int smaller = 0;
#pragma unroll 16
    for (int i = 0; i < kRun; i += kLanesInRun) smaller += run[i + part] < item ? 1 : 0;
    smaller = warp_sum(smaller, kLanesInRun);
    if (part == 0 && index < length) params.store(params.items, runs == 1, start + smaller, item);
    __syncthreads();
  }
}

template <class Item>
__device__ __forceinline__ int count_smaller(const Item* sorted, int length, Item item) {
  int smaller = 0;
  while (length > 0) {
    const int half = length / 2;
    const bool is_further = sorted[smaller + half] < item;
    smaller += is_further ? half + 1 : 0;
    length = is_further ? length - half - 1 : half;
  }
  return smaller;
}

// Runs of 2^run_bits items are merged 2^way_bits at a time, by 2^lane_bits lanes for each item.
struct MergePass {
  int run_bits;
  int way_bits;
  int lane_bits;
  bool is_last;

  // More ways mean more searches, but fewer barriers, which is what counts for few items.
  __device__ static MergePass after(int run_bits, int longest, int64_t items) {
    const int max_way_bits = items <= 1 << 15 ? 5 : items <= 1 << 18 ? 3 : 2;
    const int missing_bits = 32 - __clz(longest - 1) - run_bits;
    const int way_bits = ceil_div(missing_bits, ceil_div(missing_bits, max_way_bits));
    return {run_bits, way_bits, max_way_bits > 2 ? way_bits : 0, way_bits == missing_bits};
  }
};

template <class Value, class Item>
__device__ void merge_runs(const SortParams<Value>& params, int longest, const MergePass& pass,
                           const Item* source, Item* target) {
  const int lanes = 1 << pass.lane_bits;
  const int part = threadIdx.x & (lanes - 1);
  const int64_t all_work = round_up(params.images * longest * lanes, kWarpSize);
  for (int64_t work = thread_in_grid(); work < all_work; work += threads_in_grid()) {
    const int64_t image = (work >> pass.lane_bits) / longest;
    const int index = static_cast<int>((work >> pass.lane_bits) - image * longest);
    const int count = image < params.images ? params.count(image) : 0;
    const int64_t start = image * params.order.capacity;
    const int merged_first = index & -(1 << (pass.run_bits + pass.way_bits));
    Item item = 0;
    int smaller = 0;
    if (index < count) {
      item = source[start + index];
      for (int way = part; way < 1 << pass.way_bits; way += lanes) {
        const int first = merged_first + (way << pass.run_bits);
        const int length = min(1 << pass.run_bits, count - first);
        const bool is_own = first >> pass.run_bits == index >> pass.run_bits;
        smaller += is_own ? index - first : count_smaller(source + start + first, length, item);
      }
    }
    smaller = warp_sum(smaller, lanes);
    if (part == 0 && index < count) {
      params.store(target, pass.is_last, start + merged_first + smaller, item);
    }
  }
}

template <class Value>
__global__ void __launch_bounds__(kCooperativeThreads)
    merge_sort_kernel(const SortParams<Value> params) {
  const auto grid = cooperative_groups::this_grid();
  int longest = params.order.capacity;
  if (params.order.counts) {
    for (int64_t image = thread_in_grid(); image < params.images; image += threads_in_grid()) {
      params.order.counts[image] = 0;
    }
    grid.sync();
    gather_candidates(params);
    grid.sync();
    longest = max_count(params);
  }
  sort_runs(params, longest);

  auto* source = params.items;
  auto* target = params.spare_items;
  for (int run_bits = 31 - __clz(kRun); 1 << run_bits < longest;) {
    const MergePass pass = MergePass::after(run_bits, longest, params.images * longest);
    grid.sync();
    merge_runs(params, longest, pass, source, target);
    run_bits += pass.way_bits;
    auto* merged = target;
    target = source;
    source = merged;
  }
}

template <class Value>
void merge_sort(const Gpu& gpu, const Value* values, Value threshold, int64_t images,
                const SortedIds& order) {
  const int64_t count = images * order.capacity;
  const DeviceBuffer<typename SortParams<Value>::Item> items(2 * count);
  const SortParams<Value> params{values,      threshold,           images,
                                 items.get(), items.get() + count, order};
  constexpr int kItemsPerBlock = 64;
  const int64_t blocks = ceil_div(count, kItemsPerBlock);
  launch_cooperative(merge_sort_kernel<Value>, gpu,
                     static_cast<int>(min<int64_t>(blocks, gpu.multiprocessors)),
                     kCooperativeThreads, params);
}

}  // namespace

void merge_sort_scores(const Gpu& gpu, const NmsParams& params, const SortedIds& order) {
  dispatch_float(params.scores.element_bytes, [&]<class T>(T) {
    const auto threshold = static_cast<T>(params.score_threshold.value_or(0));
    merge_sort(gpu, params.scores.row<T>(0), threshold, params.layout.images, order);
  });
}

void merge_sort_keys(const Gpu& gpu, const uint64_t* keys, const SortedIds& order, int64_t images) {
  merge_sort<uint64_t>(gpu, keys, 0, images, order);
}

}  // namespace sceneops::nms_ops::cuda
