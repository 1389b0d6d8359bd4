// The gradient of the values. Nearby queries add to the same pixels, so a block sorts its corners
// by pixel, sums each run, and spends one atomic on it.

#include "ops/attention/cuda/levels.cuh"
#include "ops/common/cuda/atomics.cuh"
#include "ops/common/cuda/for_each.cuh"

namespace sceneops::attention_ops {
namespace {

constexpr int kQueryBits = 32 - kPixelBits;
constexpr int kTileQueries = 1 << kQueryBits;
constexpr int kRoundSamples = 4;  // Of each query. A thread has one.
constexpr int kScatterThreads = kTileQueries * kRoundSamples;
constexpr int kTileChannels = 32;
constexpr int kGroupLanes = 8;
constexpr int kLaneChannels = kTileChannels / kGroupLanes;
// The sort is by a pixel's place in a square of this side. Pixels that share it only cut runs
// short.
constexpr int kSide = 32;
static_assert(kSide * kSide == 2 * kScatterThreads);

struct ScatterMemory {
  struct alignas(2 * sizeof(float)) Corner {
    unsigned pixel_and_query;
    float weight;
  };

  Vector<float, kLaneChannels> grads[kTileQueries][kGroupLanes];
  Corner corners[kScatterThreads * kCorners];
};

struct ScatterLaunch : AttentionGradients {
  unsigned tiles;
  unsigned channel_tiles;
};

// Turns the buckets' counts into their starts, between barriers, and returns the total.
__device__ __forceinline__ int scan_buckets(const int* counts, int* starts) {
  __shared__ int warp_totals[kScatterThreads / kWarpSize];
  __syncthreads();
  const Vector<int, 2> pair = load_vector<2>(counts + 2 * threadIdx.x);
  const int through = warp_inclusive_sum(pair[0] + pair[1]);
  if (lane_index() == kWarpSize - 1) warp_totals[warp_index()] = through;
  __syncthreads();
  const unsigned total = lane_index() < kScatterThreads / kWarpSize ? warp_totals[lane_index()] : 0;
  const int end = warp_sum(lane_index() < warp_index() ? total : 0) + through;
  store_vector(starts + 2 * threadIdx.x, Vector<int, 2>{end - pair[1] - pair[0], end - pair[1]});
  __syncthreads();
  return warp_sum(total);
}

template <class T>
__global__ void __launch_bounds__(kScatterThreads, 2) scatter_kernel(const ScatterLaunch params) {
  __shared__ LevelTable table;
  __shared__ __align__(8) int counts[kSide * kSide];
  __shared__ __align__(8) int starts[kSide * kSide];
  __shared__ ScatterMemory memory;
  const auto clear_counts = [&] { store_vector(counts + 2 * threadIdx.x, Vector<int, 2>{}); };
  table.fill(params);
  clear_counts();
  __syncthreads();

  const unsigned set = blockIdx.x / params.tiles;
  const int first_channel = set % params.channel_tiles * kTileChannels;
  const unsigned pair = set / params.channel_tiles;
  const int64_t image = pair / static_cast<unsigned>(params.heads);
  const int head = pair % static_cast<unsigned>(params.heads);
  const unsigned own_query = threadIdx.x / kRoundSamples;
  const int own_sample = threadIdx.x % kRoundSamples;
  const int64_t place = int64_t{blockIdx.x % params.tiles} * kTileQueries + own_query;
  const bool is_query = place < params.queries;
  const int64_t item =
      (image * params.queries + (is_query ? table.query_at(params, static_cast<int>(place)) : 0)) *
          params.heads +
      head;
  const auto given_at = [&](int sample) {
    return Given<T>(params, item * params.samples + sample, is_query && sample < params.samples);
  };
  Given<T> given = given_at(own_sample);

#pragma unroll
  for (int lane = own_sample; lane < kGroupLanes; lane += kRoundSamples) {
    Vector<float, kLaneChannels> grads{};
    if (const int channel = first_channel + lane * kLaneChannels;
        is_query && channel < params.channels) {
      const auto values = load_vector<kLaneChannels>(static_cast<const T*>(params.grad) +
                                                     item * params.channels + channel);
#pragma unroll
      for (int i = 0; i < kLaneChannels; ++i) grads[i] = static_cast<float>(values[i]);
    }
    memory.grads[own_query][lane] = grads;
  }

  const int lane = threadIdx.x % kGroupLanes;
  const int channel = first_channel + lane * kLaneChannels;
  float* const target = static_cast<float*>(params.grad_value) +
                        (image * params.pixels * params.heads + head) * params.channels + channel;
  const auto pixel_bytes = static_cast<unsigned>(params.heads * params.channels * sizeof(float));
  const auto add = [&](unsigned pixel, const Vector<float, kLaneChannels>& sums) {
    add_scaled_atomically(advanced(target, uint64_t{pixel} * pixel_bytes), 1.0F, sums);
  };

  for (int first = 0, level = 0; first < params.samples; first += kRoundSamples) {
    const Sample<float> sample = given.in(params, table.level_of(first + own_sample, level));
    const float weight = given.weight(params);
    given = given_at(first + kRoundSamples + own_sample);
    const auto bucket = [&](int corner) {
      // The skew spreads a column over the banks.
      return (sample.row(corner) & (kSide - 1)) * kSide +
             ((sample.column(corner) + 5 * sample.row(corner)) & (kSide - 1));
    };
    int ranks[kCorners];
#pragma unroll
    for (int i = 0; i < kCorners; ++i) {
      ranks[i] = sample.is_inside() && sample.share(i) != 0 ? atomicAdd(&counts[bucket(i)], 1) : -1;
    }
    const int total = scan_buckets(counts, starts);
    clear_counts();
#pragma unroll
    for (int i = 0; i < kCorners; ++i) {
      if (ranks[i] < 0) continue;
      memory.corners[starts[bucket(i)] + ranks[i]] = {
          static_cast<unsigned>(sample.pixel(i)) << kQueryBits | own_query,
          weight * sample.share(i)};
    }
    __syncthreads();

    // An odd share keeps the groups in different banks.
    const int share = ceil_div(total, kScatterThreads / kGroupLanes) | 1;
    const int begin = threadIdx.x / kGroupLanes * share;
    const int end = min(begin + share, total);
    if (begin >= end || channel >= params.channels) continue;
    unsigned held = memory.corners[begin].pixel_and_query >> kQueryBits;
    Vector<float, kLaneChannels> sums{};
#pragma unroll 4
    for (int i = begin; i < end; ++i) {
      const auto corner = memory.corners[i];
      const Vector<float, kLaneChannels> grads =
          memory.grads[corner.pixel_and_query % kTileQueries][lane];
      if (corner.pixel_and_query >> kQueryBits != held) {
        add(held, sums);
        held = corner.pixel_and_query >> kQueryBits;
        sums = {};
      }
#pragma unroll
      for (int j = 0; j < kLaneChannels; ++j) sums[j] += corner.weight * grads[j];
    }
    add(held, sums);
  }
}

struct ListLaunch : Attention {
  int64_t* rows;
  void* corner_weights;
};

template <class T>
__global__ void __launch_bounds__(kForEachThreads) list_kernel(const ListLaunch params) {
  __shared__ LevelTable table;
  table.fill(params);
  __syncthreads();
  const int64_t count = params.batch_size * params.queries * params.heads * params.samples;
  for (int64_t place = thread_in_grid(); place < count; place += threads_in_grid()) {
    const int64_t item = place / params.samples;
    const int64_t image = item / params.heads / params.queries;
    const Given<T> given(params, place, true);
    int level = 0;
    const auto sample =
        given.in(params, table.level_of(static_cast<int>(place % params.samples), level));
    for (int i = 0; i < kCorners; ++i) {
      const int64_t row =
          (image * params.pixels + sample.pixel(i)) * params.heads + item % params.heads;
      params.rows[place * kCorners + i] = sample.is_inside() && sample.share(i) != 0 ? row : -1;
      static_cast<OpMath<T>*>(params.corner_weights)[place * kCorners + i] =
          given.weight(params) * sample.share(i);
    }
  }
}

}  // namespace

void value_gradient(const Gpu& gpu, const AttentionGradients& params) {
  const auto tiles = static_cast<unsigned>(ceil_div(params.queries, kTileQueries));
  const auto channel_tiles = static_cast<unsigned>(ceil_div(params.channels, kTileChannels));
  dispatch_dtype(params.dtype, [&]<class T>(T) {
    if constexpr (sizeof(T) <= sizeof(float)) {
      launch(scatter_kernel<T>, gpu, params.batch_size * params.heads * channel_tiles * tiles,
             kScatterThreads, 0, ScatterLaunch{params, tiles, channel_tiles});
    }
  });
}

void list_corners(const Gpu& gpu, const Attention& params, int64_t* rows, void* weights) {
  const int64_t count = params.batch_size * params.queries * params.heads * params.samples;
  dispatch_dtype(params.dtype, [&]<class T>(T) {
    launch(list_kernel<T>, gpu, blocks_for(count, kForEachThreads), kForEachThreads, 0,
           ListLaunch{params, rows, weights});
  });
}

}  // namespace sceneops::attention_ops
