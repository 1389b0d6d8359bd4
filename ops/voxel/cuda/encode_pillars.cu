// The pillar encoder. Three passes over the points list each pillar's members, in whatever order
// the atomics give, and a warp then encodes each pillar in a way that depends on no order. The
// passes mostly wait for memory, so each also zeros a third of the canvas.

#include <cub/block/block_scan.cuh>

#include "ops/common/cuda/for_each.cuh"
#include "ops/common/cuda/scan.cuh"
#include "ops/common/cuda/vector.cuh"
#include "ops/voxel/pillar_net.h"

namespace sceneops::voxel_ops {
namespace {

struct Tally {
  int points;  // Once the pillar is listed: where its next member goes.
  int lead;    // The points of the batch from the pillar's first one on. Zero is the least.
};

struct alignas(16) Pillar {
  int pixel;
  int first_point;
  int start;  // Among the members.
  int points;
};

// Points are numbered through the whole batch.
struct PillarLists {
  PillarLists(const EncodeParams& params, Workspace& workspace)
      : points(static_cast<int>(params.clouds.points.rows)),
        length(params.clouds.length),
        pixels(params.pixels()),
        max_pillars(params.max_pillars),
        may_drop_pillars(max_pillars < min<int64_t>(params.clouds.length, pixels)),
        words(may_drop_pillars ? ceil_div(params.clouds.length, kWarpSize) : 0),
        tallies(workspace.take<Tally>(params.clouds.count() * pixels)),
        totals(workspace.take<unsigned long long>(1)),
        first_bits(workspace.take<unsigned>(int64_t{params.clouds.count()} * words)),
        zeroed_bytes(workspace.bytes()),
        pixel_of_point(workspace.take<int>(points)),
        members(workspace.take<int>(points)),
        pillars(workspace.take<Pillar>(points)),
        first_dropped(workspace.take<int>(params.clouds.count())) {}

  int points;
  Divider length;
  int64_t pixels;
  int max_pillars;
  bool may_drop_pillars;
  int words;
  Tally* tallies;
  unsigned long long* totals;  // High half: the pillars listed. Low half: their points.
  unsigned* first_bits;        // [cloud][word]: the points that are the first of their pillars.
  size_t zeroed_bytes;
  int* pixel_of_point;
  int* members;
  Pillar* pillars;
  int* first_dropped;  // [cloud]: pillars whose first point is this or a later one are dropped.

  __device__ Tally& tally(int point, int pixel) const {
    return tallies[length.divide(point) * pixels + pixel];
  }
};

// Each of the three steps is called by whole warps, and so for some points that do not exist.

template <class T, class Canvas>
struct CountPoint {
  EncodeParams params;
  PillarNet<T> net;
  PillarLists lists;

  __device__ void operator()(int point) const {
    if (point >= lists.points) return;
    const int pixel = pixel_of(params, net, point);
    lists.pixel_of_point[point] = pixel;
    if (pixel >= 0) {
      Tally& tally = lists.tally(point, pixel);
      atomicAdd(&tally.points, 1);
      atomicMax(&tally.lead, lists.points - point);
    }
    // The table is too little work for a launch of its own.
    for (int64_t channel = point; channel < net.channels(); channel += lists.points) {
      net.regroup(channel, static_cast<T>(static_cast<const Canvas*>(params.bias)[channel]));
    }
  }
};

// A pillar's first point lists it, and reserves room for its members.
struct ListPillar {
  PillarLists lists;

  __device__ void operator()(int point) const {
    const int pixel = point < lists.points ? lists.pixel_of_point[point] : -1;
    const bool is_first = pixel >= 0 && lists.tally(point, pixel).lead == lists.points - point;
    const int points = is_first ? lists.tally(point, pixel).points : 0;
    const unsigned long long own = (is_first ? 1ULL << 32 : 0) + points;
    const unsigned long long through = warp_inclusive_sum(own);
    const bool reserves = lane_index() == kWarpSize - 1 && through != 0;
    const unsigned long long before =
        shuffle(reserves ? atomicAdd(lists.totals, through) : 0, kWarpSize - 1) + through - own;
    if (!is_first) return;

    const auto start = static_cast<int>(static_cast<unsigned>(before));
    lists.tally(point, pixel).points = start;
    lists.pillars[before >> 32] = {pixel, point, start, points};
    if (lists.may_drop_pillars) {
      int cloud = point;
      const int row = lists.length.divmod(cloud);
      atomicOr(lists.first_bits + cloud * lists.words + row / kWarpSize, 1U << row % kWarpSize);
    }
  }
};

struct ListMember {
  PillarLists lists;

  __device__ void operator()(int point) const {
    const int pixel = point < lists.points ? lists.pixel_of_point[point] : -1;
    if (pixel >= 0) lists.members[atomicAdd(&lists.tally(point, pixel).points, 1)] = point;
  }
};

constexpr int kPasses = 3;
constexpr int kZerosEach = 4;

template <class Step>
struct StepOrZero {
  Step step;
  int points;
  uint4* zeros;
  int64_t vectors;

  __device__ void operator()(int64_t item) const {
    if (item < points) return step(static_cast<int>(item));
    const int64_t first = (item - points - lane_index()) * kZerosEach + lane_index();
#pragma unroll
    for (int i = 0; i < kZerosEach; ++i) {
      if (first + i * kWarpSize < vectors) zeros[first + i * kWarpSize] = {};
    }
  }
};

template <class Step>
void run_pass(const Gpu& gpu, int pass, const Step& step, void* canvas, int64_t canvas_vectors) {
  constexpr int kWarpsVectors = kZerosEach * kWarpSize;
  const int64_t each = round_up(ceil_div(canvas_vectors, kPasses), kWarpsVectors);
  const int64_t first = min(pass * each, canvas_vectors);
  const int points = round_up(step.lists.points, kWarpSize);
  for_each_item(gpu, points + each / kZerosEach,
                StepOrZero<Step>{step, points, static_cast<uint4*>(canvas) + first,
                                 min(each, canvas_vectors - first)});
}

constexpr int kLimitThreads = 1024;

// A block finds the first point of its cloud's first pillar beyond `max_pillars`.
__global__ void __launch_bounds__(kLimitThreads) limit_kernel(const PillarLists lists) {
  using Scan = cub::BlockScan<int, kLimitThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage storage;
  const auto cloud = static_cast<int>(blockIdx.x);
  const unsigned* const bits = lists.first_bits + cloud * lists.words;
  const int each = ceil_div(lists.words, kLimitThreads);
  const int begin = static_cast<int>(threadIdx.x) * each;
  const int end = min(begin + each, lists.words);
  int own = 0;
  for (int word = begin; word < end; ++word) own += __popc(bits[word]);
  int before = 0;
  int total = 0;
  Scan(storage).ExclusiveSum(own, before, total);

  if (threadIdx.x == 0 && total <= lists.max_pillars) lists.first_dropped[cloud] = INT32_MAX;
  int to_keep = lists.max_pillars - before;
  if (!is_inside(to_keep, own)) return;
  int word = begin;
  while (to_keep >= __popc(bits[word])) to_keep -= __popc(bits[word++]);
  const auto bit = static_cast<int>(__fns(bits[word], 0, to_keep + 1));
  lists.first_dropped[cloud] = cloud * lists.length.divisor() + word * kWarpSize + bit;
}

// A bound that exactly `wanted` of the pillar's members do not exceed, found by bisection.
__device__ int bound_of_first(const PillarLists& lists, const Pillar& pillar, int wanted) {
  const int* const members = lists.members + pillar.start;
  int low = pillar.first_point;
  // The members differ, so some bound from `low` up to, but not including, `high` is exact.
  for (int high = lists.points;;) {
    const int middle = low + (high - low) / 2;
    unsigned count = 0;
#pragma unroll 8
    for (int i = lane_index(); i < pillar.points; i += kWarpSize) {
      count += members[i] <= middle ? 1 : 0;
    }
    const auto within = static_cast<int>(warp_sum(count));
    if (within == wanted) return middle;
    (within < wanted ? low : high) = middle;
  }
}

constexpr int kEncodeThreads = 128;
constexpr int kChannelsEach = 2;
constexpr int kPointsAtOnce = 8;  // They share the loads of the weights, and hide their latency.

template <class T, class Canvas>
struct EncodeKernelParams {
  PillarNet<T> net;
  PillarLists lists;
  Canvas* canvas;
  Divider width;
  int max_points;
};

// Lanes take members to load and sum their offsets, and channels for the rest.
template <class T, class Canvas>
__device__ void encode_pillar(const EncodeKernelParams<T, Canvas>& params, const Pillar& pillar,
                              int cloud, int64_t first_channel) {
  const PillarNet<T>& net = params.net;
  const bool is_overfull = pillar.points > params.max_points;
  const int bound =
      is_overfull ? bound_of_first(params.lists, pillar, params.max_points) : INT32_MAX - 1;
  int y = pillar.pixel;
  const int x = params.width.divmod(y);
  const Xyz<T> centre = net.centre_of(y, x);
  const auto channel = [&](int i) { return first_channel + i * kWarpSize + lane_index(); };
  const auto reader = [&](int i) {
    return
        [index = min(channel(i), net.channels() - 1)](const T* row) { return __ldg(row + index); };
  };

  OffsetSum<T> sum;
  T greatest[kChannelsEach];
  for (T& value : greatest) value = -INFINITY;
  const auto member = [&](int place) {
    return place < pillar.points ? params.lists.members[pillar.start + place] : INT32_MAX;
  };
  int next = member(lane_index());
  for (int first = 0; first < pillar.points; first += kWarpSize) {
    const bool is_kept = next <= bound;
    // Other lanes repeat the first point, which leaves the maximum as it is.
    const int point = is_kept ? next : pillar.first_point;
    next = member(first + kWarpSize + lane_index());
    const unsigned kept = ballot(is_kept);
    if (kept == 0) continue;
    const Xyz<T> offset = net.offset_of(point, centre);
    if (is_kept) net.add(offset, sum);
#pragma unroll 1
    for (int lane = 0; lane < kWarpSize && kept >> lane != 0; lane += kPointsAtOnce) {
      T terms[kPointsAtOnce][kChannelsEach] = {};
      net.for_each_product(point, offset, [&](const T* row, T own) {
        T weights[kChannelsEach];
#pragma unroll
        for (int i = 0; i < kChannelsEach; ++i) weights[i] = reader(i)(row);
#pragma unroll
        for (int j = 0; j < kPointsAtOnce; ++j) {
          const T value = shuffle(own, lane + j);
#pragma unroll
          for (int i = 0; i < kChannelsEach; ++i) terms[j][i] = fma(weights[i], value, terms[j][i]);
        }
      });
#pragma unroll
      for (int j = 0; j < kPointsAtOnce; ++j) {
#pragma unroll
        for (int i = 0; i < kChannelsEach; ++i) greatest[i] = greater_of(terms[j][i], greatest[i]);
      }
    }
  }
  for (auto& words : sum.words) {
    for (int64_t& word : words) word = warp_sum(word);
  }

  const PillarSummary<T> summary = net.summary(centre, sum, min(pillar.points, params.max_points));
  Canvas* const features =
      params.canvas + (cloud * params.lists.pixels + pillar.pixel) * net.channels();
#pragma unroll
  for (int i = 0; i < kChannelsEach; ++i) {
    const auto feature = static_cast<Canvas>(net.feature(greatest[i], summary, reader(i)));
    if (channel(i) < net.channels()) features[channel(i)] = feature;
  }
}

template <class T, class Canvas>
__global__ void __launch_bounds__(kEncodeThreads)
    encode_kernel(const EncodeKernelParams<T, Canvas> params) {
  const PillarLists& lists = params.lists;
  const auto pillars = static_cast<int>(*lists.totals >> 32);
  for (int64_t index = thread_in_grid() / kWarpSize; index < pillars;
       index += threads_in_grid() / kWarpSize) {
    const Pillar pillar = lists.pillars[index];
    const int cloud = lists.length.divide(pillar.first_point);
    if (lists.may_drop_pillars && pillar.first_point >= lists.first_dropped[cloud]) continue;
    for (int64_t channel = 0; channel < params.net.channels();
         channel += kChannelsEach * kWarpSize) {
      encode_pillar(params, pillar, cloud, channel);
    }
  }
}

template <class Canvas>
void encode(const Gpu& gpu, const EncodeParams& params, Workspace& workspace) {
  using T = OpMath<Canvas>;
  const PillarLists lists(params, workspace);
  const PillarNet<T> net(params, workspace.take<T>(PillarNet<T>::table_size(params)));
  if (workspace.is_sizing()) return;

  const int64_t bytes = params.clouds.count() * lists.pixels * net.channels() * sizeof(Canvas);
  const int64_t vectors = bytes / kPieceBytes;
  if (const int64_t rest = bytes % kPieceBytes; rest > 0) {
    check(cudaMemsetAsync(static_cast<uint4*>(params.canvas) + vectors, 0, rest, gpu.stream));
  }
  check(cudaMemsetAsync(lists.tallies, 0, lists.zeroed_bytes, gpu.stream));
  run_pass(gpu, 0, CountPoint<T, Canvas>{params, net, lists}, params.canvas, vectors);
  run_pass(gpu, 1, ListPillar{lists}, params.canvas, vectors);
  run_pass(gpu, 2, ListMember{lists}, params.canvas, vectors);
  if (lists.may_drop_pillars) {
    launch(limit_kernel, gpu, params.clouds.count(), kLimitThreads, 0, lists);
  }
  // Only the device knows the number of pillars, so these are about the blocks that fit at once.
  constexpr int kBlocksOnAMultiprocessor = 8;
  const int blocks = min(ceil_div(lists.points, kEncodeThreads / kWarpSize),
                         gpu.multiprocessors * kBlocksOnAMultiprocessor);
  launch(encode_kernel<T, Canvas>, gpu, blocks, kEncodeThreads, 0,
         EncodeKernelParams<T, Canvas>{net, lists, static_cast<Canvas*>(params.canvas),
                                       Divider(params.width), params.max_points});
}

}  // namespace

void encode_pillars(const Gpu& gpu, const EncodeParams& params) {
  dispatch_dtype(params.dtype, [&]<class Canvas>(Canvas) {
    with_workspace([&](Workspace& workspace) { encode<Canvas>(gpu, params, workspace); });
  });
}

}  // namespace sceneops::voxel_ops
