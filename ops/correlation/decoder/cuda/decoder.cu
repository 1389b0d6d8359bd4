#include "ops/common/cuda/for_each.cuh"
#include "ops/common/cuda/vector.cuh"
#include "ops/correlation/decoder/feature_kernels.h"
#include "ops/correlation/decoder/flow_kernels.h"

namespace sceneops::correlation_ops {
namespace {

// An aligned group of a warp's lanes. The warp's other groups may have left.
template <int kCount>
struct Lanes {
  static constexpr int kLanes = kCount;

  __device__ static int lane() { return threadIdx.x % kLanes; }

  template <class T>
  __device__ static T sum(T value) {
    const unsigned group = kFullMask >> (kWarpSize - kLanes) << (lane_index() - lane());
#pragma unroll
    for (int step = 1; step < kLanes; step *= 2) value += __shfl_xor_sync(group, value, step);
    return value;
  }
};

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
  constexpr int kThreads = 128;
  constexpr int kLanes = 8;
  dispatch_dtype(params.dtype, [&]<class T>(T) {
    dispatch_width(params.is_packed, [&]<int kWidth>(std::integral_constant<int, kWidth>) {
      using Step = WriteUnitFeature<T, kWidth, Lanes<kLanes>>;
      launch(items_kernel<kThreads, kLanes, Step>, gpu,
             blocks_for(params.items(), kThreads / kLanes), kThreads, 0,
             ItemsParams<Step>{{params}, params.items()});
    });
  });
}

template <class Params>
void write_flow(const Gpu& gpu, const Params& params) {
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    for_each_item(gpu, params.items(), WriteFlow<T, Params>{params});
  });
}

template void write_flow(const Gpu& gpu, const HighPassParams& params);
template void write_flow(const Gpu& gpu, const ResizeFlowParams& params);
template void write_flow(const Gpu& gpu, const UpsampleFlowParams& params);

}  // namespace sceneops::correlation_ops
