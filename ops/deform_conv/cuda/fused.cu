// The forward pass in half precision: an implicit GEMM that blends its left factor on the way into
// shared memory.
//
// A block multiplies a patch of 128 pixels by up to 256 filters. A step takes one tap of 64
// channels. Taps are the inner loop, so that a slice of the patch's surroundings stays in L1 for
// all of them. While a step multiplies, the next one's corners and filters are on their way.

#include "ops/common/cuda/cp_async.cuh"
#include "ops/common/cuda/mma.cuh"
#include "ops/common/cuda/warp.cuh"
#include "ops/common/divider.h"
#include "ops/deform_conv/cuda/corner_reader.cuh"
#include "ops/deform_conv/cuda/strips.cuh"

namespace sceneops::deform_conv_ops {
namespace {

constexpr int kThreads = 256;
constexpr int kPixels = 128;
constexpr int kStepChannels = 64;
// A thread moves 16 bytes of a row at a time.
constexpr int kVector = 8;

using Patches = Strips<16>;

struct TileParams : FusedParams {
  Patches patches;
  CornerReader reader;
  Divider offset_group_channels;
  int group_channels;
  int group_filters;
  int tiles_per_group;
};

template <class T, int kFilters>
struct Shared {
  T pixels[2][kPixels * kStepChannels];
  T filters[2][kFilters * kStepChannels];
  int64_t outputs[kPixels];  // Each pixel's place in the output, or -1.
};

#if SCENEOPS_HAS_MMA

constexpr int kRowVectors = kStepChannels / kVector;
constexpr int kRowsAtOnce = kThreads / kRowVectors;
// A step has two halves, since the registers hold the corners of only two rows.
constexpr int kRowsInFlight = 2;
constexpr int kWarpPixels = 64;
constexpr int kWarpsAcross = 4;

// Permutes a row's vectors, so that ldmatrix finds eight rows in different banks.
__device__ __forceinline__ int swizzled(int row, int vector) {
  return row * kStepChannels + (vector ^ row % kRowVectors) * kVector;
}

template <class T>
__device__ __forceinline__ float2 unpack(uint32_t pair) {
  if constexpr (std::is_same_v<T, __half>) {
    return __half22float2(bit_cast<__half2>(pair));
  } else {
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)};
  }
}

template <class T>
__device__ __forceinline__ Words<T, kVector> blend_words(
    const Sample<float>& sample, const Words<T, kVector> (&corners)[kCorners]) {
  Words<T, kVector> blended;
#pragma unroll
  for (int i = 0; i < kVector / 2; ++i) {
    float low[kCorners];
    float high[kCorners];
#pragma unroll
    for (int corner = 0; corner < kCorners; ++corner) {
      const float2 pair = unpack<T>(corners[corner][i]);
      low[corner] = pair.x;
      high[corner] = pair.y;
    }
    blended[i] = round_pair<T>(blend(sample, low), blend(sample, high));
  }
  return blended;
}

// A warp's 64 pixels by kWarpFilters filters.
template <class T, int kWarpFilters>
struct WarpTile {
  float sums[kWarpPixels / 16][kWarpFilters / 8][4] = {};

  static __device__ __forceinline__ int first_pixel() {
    return warp_index() / kWarpsAcross * kWarpPixels;
  }
  static __device__ __forceinline__ int first_filter() {
    return warp_index() % kWarpsAcross * kWarpFilters;
  }

  // Adds the products of the 16 channels from `vector` on.
  __device__ __forceinline__ void multiply(const T* pixels, const T* filters, int vector) {
    const int lane = lane_index();
    pixels += swizzled(first_pixel() + lane % 16, vector + lane / 16);
    filters += swizzled(first_filter() + lane / 16 * 8 + lane % 8, vector + lane / 8 % 2);
    mma::Fragment left[kWarpPixels / 16];
#pragma unroll
    for (int m = 0; m < kWarpPixels / 16; ++m) {
      left[m] = mma::ldmatrix_x4<false>(pixels + m * 16 * kStepChannels);
    }
#pragma unroll
    for (int n = 0; n < kWarpFilters / 8; n += 2) {
      const mma::Fragment right = mma::ldmatrix_x4<false>(filters + n * 8 * kStepChannels);
#pragma unroll
      for (int m = 0; m < kWarpPixels / 16; ++m) {
        mma::m16n8k16<T>(sums[m][n], left[m], right.pairs[0], right.pairs[1]);
        mma::m16n8k16<T>(sums[m][n + 1], left[m], right.pairs[2], right.pairs[3]);
      }
    }
  }

  // `output` and `bias` start at the block's first filter, and it has `filters` of them.
  __device__ __forceinline__ void store(T* output, const int64_t* places, int64_t area,
                                        const T* bias, int filters) const {
    int64_t rows[kWarpPixels / 8];
#pragma unroll
    for (int i = 0; i < kWarpPixels / 8; ++i)
      rows[i] = places[first_pixel() + i * 8 + lane_index() / 4];
    // All are read first, since a load cannot move ahead of a store.
    float shifts[kWarpFilters / 4];
    const int first = first_filter() + lane_index() % 4 * 2;
#pragma unroll
    for (int j = 0; j < kWarpFilters / 4; ++j) {
      shifts[j] = static_cast<float>(bias[min(first + j / 2 * 8 + j % 2, filters - 1)]);
    }
#pragma unroll
    for (int j = 0; j < kWarpFilters / 4; ++j) {
      const int filter = first + j / 2 * 8 + j % 2;
      T* const plane = output + filter * area;
#pragma unroll
      for (int i = 0; i < kWarpPixels / 8; ++i) {
        const auto value = static_cast<T>(sums[i / 2][j / 2][i % 2 * 2 + j % 2] + shifts[j]);
        if (filter < filters && rows[i] >= 0) plane[rows[i]] = value;
      }
    }
  }
};

#endif

template <class T, int kFilters>
__global__ void __launch_bounds__(kThreads) convolve_tiles(const TileParams params) {
#if SCENEOPS_HAS_MMA
  Shared<T, kFilters>& shared = *dynamic_shared<Shared<T, kFilters>>();
  const Chunk& chunk = params.chunk;
  const Geometry& g = chunk.geometry;
  const int taps = g.taps();
  const int thread = threadIdx.x;
  const int first_row = thread / kRowVectors;
  const int place = swizzled(first_row, thread % kRowVectors);

  const int tiles = g.groups * params.tiles_per_group;
  const int first_position = blockIdx.x / tiles * kPixels;
  const int group = blockIdx.x % tiles / params.tiles_per_group;
  const int first_in_group = blockIdx.x % params.tiles_per_group * kFilters;
  const int first_filter = group * params.group_filters + first_in_group;
  const int filters = params.group_filters - first_in_group;
  const int first_channel = group * params.group_channels;

  if (thread < kPixels) {
    const int pixel = params.patches.pixel_at(first_position + thread);
    shared.outputs[thread] = pixel < 0 ? -1 : chunk.index_in_map(pixel, g.filters);
  }
  int pixels[kPixels / kRowsAtOnce];
#pragma unroll
  for (int i = 0; i < kPixels / kRowsAtOnce; ++i) {
    // A row without a pixel repeats the first, and is never stored.
    pixels[i] = max(params.patches.pixel_at(first_position + first_row + i * kRowsAtOnce), 0);
  }

  // What this thread fetches next. Past the group's last channel, it fetches zeros.
  int tap = 0;
  int channel = thread % kRowVectors * kVector;
  Sample<float> next[kRowsInFlight];
  const auto fetch_samples = [&](int half) {
    const int slot = params.offset_group_channels.divide(first_channel + channel) * taps + tap;
#pragma unroll
    for (int i = 0; i < kRowsInFlight; ++i) {
      const int pixel = half == 0 ? pixels[i] : pixels[kRowsInFlight + i];
      next[i] = {};
      if (channel < params.group_channels) {
        next[i] = static_cast<const Sample<float>*>(chunk.samples)[slot * chunk.pixels + pixel];
      }
    }
  };
  fetch_samples(0);

  const int64_t filter_bytes = int64_t{taps} * params.group_channels * sizeof(T);
  const T* const weight =
      advanced(static_cast<const T*>(params.weight), (first_filter + first_row) * filter_bytes);
  const int steps = ceil_div(params.group_channels, kStepChannels) * taps;
  WarpTile<T, kFilters / kWarpsAcross> tile;
  Sample<float> samples[kRowsInFlight] = {};
  Words<T, kVector> corners[kRowsInFlight][kCorners] = {};
  // A turn fetches half a step, and multiplies half of the step before. Only the next turn blends
  // what it fetched: within one turn, the compiler would wait for the corners before the products.
#pragma unroll 1
  for (int turn = 0; turn < 2 * (steps + 1); ++turn) {
    const int half = turn % 2;
    const int buffer = turn / 2 % 2;
    T* const blended = shared.pixels[half == 0 ? 1 - buffer : buffer] + place;
#pragma unroll
    for (int i = 0; i < kRowsInFlight; ++i) {
      const int row = ((1 - half) * kRowsInFlight + i) * kRowsAtOnce;
      store_words<kVector>(blended + row * kStepChannels, blend_words<T>(samples[i], corners[i]));
      samples[i] = next[i];
    }
    if (half == 0) {
      cp_async::wait_group<0>();
      __syncthreads();
      const T* source = weight + (tap * params.group_channels + channel);
      const int rows_to_copy = channel < params.group_channels ? filters - first_row : 0;
#pragma unroll
      for (int row = 0; row < kFilters; row += kRowsAtOnce) {
        cp_async::copy<kVector>(shared.filters[buffer] + place + row * kStepChannels, source,
                                row < rows_to_copy);
        source = advanced(source, kRowsAtOnce * filter_bytes);
      }
      cp_async::commit_group();
    }

    const T* const input = static_cast<const T*>(params.input) + (first_channel + channel);
#pragma unroll
    for (int i = 0; i < kRowsInFlight; ++i)
      params.reader.load<kVector>(input, samples[i], corners[i]);
    if (half == 1 && ++tap == taps) {
      tap = 0;
      channel += kStepChannels;
    }
    fetch_samples(1 - half);

    if (turn >= 2) {
      tile.multiply(shared.pixels[1 - buffer], shared.filters[1 - buffer], 4 * half);
      tile.multiply(shared.pixels[1 - buffer], shared.filters[1 - buffer], 4 * half + 2);
    }
  }
  cp_async::wait_group<0>();
  const int64_t area = g.output_pixels();
  tile.store(static_cast<T*>(params.output) + first_filter * area, shared.outputs, area,
             static_cast<const T*>(params.bias) + first_filter, filters);
#endif
}

template <class T, int kFilters>
void launch_tiles(const Gpu& gpu, const FusedParams& params) {
  const Geometry& g = params.chunk.geometry;
  const int group_filters = g.filters / g.groups;
  const TileParams tiles{params,
                         Patches(params.chunk),
                         CornerReader(g, sizeof(T)),
                         Divider(g.offset_group_channels()),
                         g.group_channels(),
                         group_filters,
                         ceil_div(group_filters, kFilters)};
  const int blocks =
      ceil_div(tiles.patches.positions(), kPixels) * g.groups * tiles.tiles_per_group;
  launch(convolve_tiles<T, kFilters>, gpu, blocks, kThreads, sizeof(Shared<T, kFilters>), tiles);
}

}  // namespace

bool can_fuse(const Gpu& gpu, const Geometry& geometry, Dtype dtype) {
  // Narrower groups would leave most of each step empty.
  const bool is_wide = geometry.groups == 1 || geometry.group_channels() >= kStepChannels / 2;
  return is_half(dtype) && is_wide && geometry.group_channels() % kVector == 0 &&
         geometry.offset_group_channels() % kVector == 0 &&
         gpu.shared_bytes >= static_cast<int>(sizeof(Shared<__half, 256>)) &&
         compiled_architecture(convolve_tiles<__half, 256>) >= mma::kArchitecture;
}

void convolve_fused(const Gpu& gpu, const FusedParams& params) {
  const Geometry& g = params.chunk.geometry;
  // Each tile of filters gathers anew, so tiles are wide unless that leaves multiprocessors idle.
  const auto suffices = [&](int filters) {
    const int tiles = ceil_div(g.filters / g.groups, filters);
    return tiles == 1 || int64_t{tiles} * g.groups * ceil_div(params.chunk.pixels, kPixels) <=
                             gpu.multiprocessors;
  };
  dispatch_half(params.dtype, [&]<class T>(T) {
    if (suffices(64)) return launch_tiles<T, 64>(gpu, params);
    if (suffices(128)) return launch_tiles<T, 128>(gpu, params);
    launch_tiles<T, 256>(gpu, params);
  });
}

}  // namespace sceneops::deform_conv_ops
