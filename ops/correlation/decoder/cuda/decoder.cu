#include "ops/common/cuda/for_each.cuh"
#include "ops/common/cuda/vector.cuh"
#include "ops/correlation/decoder/feature_kernels.h"
#include "ops/correlation/decoder/flow_kernels.h"
#include "ops/correlation/decoder/matching_kernels.h"

namespace sceneops::correlation_ops {
namespace {

// An aligned group of a warp's lanes. The warp's other groups may have left.
template <int kCount>
struct Lanes {
  static constexpr int kLanes = kCount;

  __device__ static int lane() { return threadIdx.x % kLanes; }

  template <class T>
  __device__ static T sum(T value) {
#pragma unroll
    for (int step = 1; step < kLanes; step *= 2) value += across(value, step);
    return value;
  }

  template <class T>
  __device__ static T max(T value) {
#pragma unroll
    for (int step = 1; step < kLanes; step *= 2) value = sceneops::max(value, across(value, step));
    return value;
  }

  template <class T>
  __device__ static T across(T value, int step) {
    const unsigned group = kFullMask >> (kWarpSize - kLanes) << (lane_index() - lane());
    return __shfl_xor_sync(group, value, step);
  }
};

constexpr int kPixelThreads = 128;

template <class Step>
struct PixelsParams {
  Step step;
  int64_t planes;
};

// The grid's axes are the columns, the rows and the planes, which saves 64-bit divisions.
template <int kLanes, class Step>
__global__ void __launch_bounds__(kPixelThreads) pixels_kernel(const PixelsParams<Step> params) {
  const NchwSizes& sizes = params.step.sizes;
  const int x = blockIdx.x * (kPixelThreads / kLanes) + threadIdx.x / kLanes;
  if (x >= sizes.width) return;
#pragma unroll 1  // Nearly every thread takes one pixel.
  for (int64_t plane = blockIdx.z; plane < params.planes; plane += gridDim.z) {
#pragma unroll 1
    for (int y = blockIdx.y; y < sizes.height; y += gridDim.y) params.step(plane, y, x);
  }
}

// kLanes threads call step(plane, y, x) together, for each pixel.
template <int kLanes, class Step>
void for_each_pixel(const Gpu& gpu, int64_t planes, const Step& step) {
  constexpr int64_t kMostBlocks = 65535;
  const dim3 blocks(ceil_div(step.sizes.width, kPixelThreads / kLanes),
                    min(step.sizes.height, kMostBlocks), min(planes, kMostBlocks));
  launch(pixels_kernel<kLanes, Step>, gpu, blocks, kPixelThreads, 0,
         PixelsParams<Step>{step, planes});
}

}  // namespace

void write_sums(const Gpu& gpu, const SumSlicesParams& params) {
  const int64_t channels = params.sizes.channels;
  dispatch_dtype(params.dtype, [&]<class T>(T) {
    if (params.is_packed) {
      for_each_in_rows(gpu, params.pixels(), channels / kPackWidth,
                       SumSlices<T, T, kPackWidth>{params});
    } else if (params.widens) {
      for_each_in_rows(gpu, params.pixels(), channels, SumSlices<T, OpMath<T>, 1>{params});
    } else {
      for_each_in_rows(gpu, params.pixels(), channels, SumSlices<T, T, 1>{params});
    }
  });
}

void sum_chunks(const Gpu& gpu, const ChunkSumsParams& params) {
  dispatch_dtype(params.dtype, [&]<class T>(T) {
    dispatch_width(params.is_packed, [&]<int kWidth>(std::integral_constant<int, kWidth>) {
      const SumChunk<T, kWidth, Lanes<kWarpSize>> step{params};
      for_each_item_by_warp<128>(gpu, step.items(), step);
    });
  });
}

void write_unit_features(const Gpu& gpu, const UnitFeaturesParams& params) {
  constexpr int kLanes = 8;
  dispatch_dtype(params.dtype, [&]<class T>(T) {
    dispatch_width(params.is_packed, [&]<int kWidth>(std::integral_constant<int, kWidth>) {
      for_each_pixel<kLanes>(gpu, params.sizes.images,
                             WriteUnitFeature<T, kWidth, Lanes<kLanes>>{params});
    });
  });
}

void write_gains(const Gpu& gpu, const UnitFeaturesParams& params, int64_t reach) {
  constexpr int kLanes = kNeighbours - 1;
  dispatch_dtype(params.dtype, [&]<class T>(T) {
    dispatch_width(params.is_packed, [&]<int kWidth>(std::integral_constant<int, kWidth>) {
      for_each_pixel<kLanes>(gpu, params.sizes.images / 2,
                             WriteGains<T, kWidth, Lanes<kLanes>>{{params}, reach});
    });
  });
}

void write_thumbnails(const Gpu& gpu, const ThumbnailParams& params) {
  dispatch_dtype(params.dtype, [&]<class T>(T) {
    for_each_pixel<1>(gpu, params.sizes.images, WriteThumbnail<T>{params});
  });
}

void write_matches(const Gpu& gpu, const MatchParams& params) {
  constexpr int kColumnLanes = 8;
  const int64_t images = params.sizes.images;
  dispatch_dtype(params.dtype, [&]<class T>(T) {
    for_each_item(gpu, images * params.bands() * params.cells(), SumBand<T>{params});
    for_each_pixel<kColumnLanes>(gpu, images, SumColumn<OpMath<T>, Lanes<kColumnLanes>>{params});
    for_each_pixel<kWarpSize>(gpu, images, WriteMatch<T, Lanes<kWarpSize>>{params});
  });
}

void write_update(const Gpu& gpu, const UpdateParams& params) {
  const int64_t images = params.sizes.images;
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    // There are few samples, so small blocks spread them over more multiprocessors.
    for_each_item<kWarpSize>(gpu, images * params.blocks(), WriteSample<T>{params});
    for_each_pixel<kWarpSize>(gpu, images, WriteFit<T, Lanes<kWarpSize>>{params});
  });
}

template <class Params>
void write_flow(const Gpu& gpu, const Params& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    for_each_pixel<1>(gpu, params.planes(), WriteFlow<T, Params>{params});
  });
}

template void write_flow(const Gpu& gpu, const HighPassParams& params);
template void write_flow(const Gpu& gpu, const ResizeFlowParams& params);
template void write_flow(const Gpu& gpu, const UpsampleFlowParams& params);
template void write_flow(const Gpu& gpu, const ConvexParams& params);
template void write_flow(const Gpu& gpu, const CueParams& params);
template void write_flow(const Gpu& gpu, const PropagateParams& params);

}  // namespace sceneops::correlation_ops
