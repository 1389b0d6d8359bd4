#include "ops/common/cuda/for_each.cuh"
#include "ops/common/cuda/vector.cuh"
#include "ops/lookup/served/kernels.h"

namespace sceneops::lookup_ops {
namespace {

constexpr int kNormThreads = kMostNormChannels / kPackWidth;
constexpr int kNormLoads = 4;  // That a thread has in flight.

// Each thread of a block keeps to one pack of channels, and an image's blocks share its pixels.
struct NormLaunch : NormParams {
  Divider packs;
  int block_pixels;
  int image_blocks;
  void* partials;  // (images, 2, channels, image_blocks): sums, and then sums of squares.
};

struct NormThread {
  __device__ __forceinline__ explicit NormThread(const NormLaunch& params)
      : image(blockIdx.x / params.image_blocks),
        block(blockIdx.x % params.image_blocks),
        row(threadIdx.x),
        channel(params.packs.divmod(row) * kPackWidth),
        first(row < params.block_pixels ? int64_t{block} * params.block_pixels + row
                                        : params.pixels),
        stride(int64_t{params.image_blocks} * params.block_pixels) {}

  int64_t image;
  int block;
  int row;
  int channel;
  int64_t first;  // Of its pixels.
  int64_t stride;
};

template <class T>
__global__ void __launch_bounds__(kNormThreads) partial_sums_kernel(const NormLaunch params) {
  using Real = OpMath<T>;
  using Values = Pack<T, kPackWidth>;
  __shared__ Real shared[2][kNormThreads * kPackWidth];
  const NormThread thread(params);
  const Values pivot = Values::at(params.map, params.pivot(thread.image) + thread.channel);
  Real sums[kPackWidth] = {};
  Real squares[kPackWidth] = {};
  for (int64_t first = thread.first; first < params.pixels; first += kNormLoads * thread.stride) {
    Values values[kNormLoads];
#pragma unroll
    for (int k = 0; k < kNormLoads; ++k) {
      const int64_t pixel = first + k * thread.stride;
      const int64_t offset = (thread.image * params.pixels + pixel) * params.channels;
      values[k] = pivot;
      if (pixel < params.pixels) values[k] = Values::at(params.map, offset + thread.channel);
    }
#pragma unroll
    for (const Values& each : values) {
#pragma unroll
      for (int i = 0; i < kPackWidth; ++i) {
        const Real difference = each[i] - pivot[i];
        sums[i] += difference;
        squares[i] += difference * difference;
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kPackWidth; ++i) {
    shared[0][threadIdx.x * kPackWidth + i] = sums[i];
    shared[1][threadIdx.x * kPackWidth + i] = squares[i];
  }
  __syncthreads();
  for (int index = threadIdx.x; index < 2 * params.channels; index += kNormThreads) {
    const int is_square = index >= params.channels;
    const Real* const column = shared[is_square] + index - is_square * params.channels;
    Real total = 0;
    for (int row = 0; row < params.block_pixels; ++row) total += column[row * params.channels];
    static_cast<Real*>(
        params.partials)[(thread.image * 2 * params.channels + index) * params.image_blocks +
                         thread.block] = total;
  }
}

template <class T>
struct FinishStatistics : NormLaunch {
  __device__ __forceinline__ void operator()(int64_t item) const {
    const int64_t image = item / channels;
    const auto channel = static_cast<int>(item % channels);
    const auto* const sums =
        static_cast<const OpMath<T>*>(partials) + (image * 2 * channels + channel) * image_blocks;
    OpMath<T> sum = 0;
    OpMath<T> squares = 0;
#pragma unroll 8
    for (int block = lane_index(); block < image_blocks; block += kWarpSize) {
      sum += sums[block];
      squares += sums[int64_t{channels} * image_blocks + block];
    }
    sum = warp_sum(sum);
    squares = warp_sum(squares);
    if (lane_index() == 0) write_statistics<T>(image, channel, sum, squares);
  }
};

template <class T>
__global__ void __launch_bounds__(kNormThreads) normalize_kernel(const NormLaunch params) {
  const NormThread thread(params);
  if (thread.first < params.pixels)
    Normalize<T>{params}(thread.image, thread.first, thread.channel);
}

}  // namespace

void normalize(const Gpu& gpu, const NormParams& given) {
  const int packs = given.channels / kPackWidth;
  const int block_pixels = kNormThreads / packs;
  const auto all_blocks = static_cast<int>(ceil_div(given.pixels, block_pixels));
  const auto blocks = static_cast<int>(min<int64_t>(
      ceil_div(all_blocks, kNormLoads), ceil_div<int64_t>(4 * gpu.multiprocessors, given.images)));
  dispatch_dtype(given.dtype, [&]<class T>(T) {
    const DeviceBuffer<OpMath<T>> partials(given.images * 2 * given.channels * blocks);
    NormLaunch params{given, Divider(packs), block_pixels, blocks, partials.get()};
    launch(partial_sums_kernel<T>, gpu, given.images * blocks, kNormThreads, 0, params);
    for_each_item_by_warp(gpu, given.images * given.channels, FinishStatistics<T>{params});
    params.image_blocks = all_blocks;
    launch(normalize_kernel<T>, gpu, given.images * all_blocks, kNormThreads, 0, params);
  });
}

void apply_gate(const Gpu& gpu, const GateParams& params) {
  dispatch_dtype(params.dtype, [&]<class T>(T) {
    for_each_in_rows(gpu, params.pixels, params.result_channels / kPackWidth, Gate<T>{params});
  });
}

void upsample(const Gpu& gpu, const UpsampleParams& params) {
  dispatch_dtype(params.dtype, [&]<class T>(T) {
    const UpsamplePixel<T> step{params};
    for_each_item(gpu, step.items(), step);
  });
}

}  // namespace sceneops::lookup_ops
