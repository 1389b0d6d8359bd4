// Between NCHW and NHWC, through a tile in shared memory, so that both sides are coalesced. torch's
// own copy is so on one side only, and would leave the bias for another pass.

#include "ops/common/cuda/launch.cuh"
#include "ops/common/cuda/vector.cuh"
#include "ops/deform_conv/kernels.h"

namespace sceneops::deform_conv_ops {
namespace {

constexpr int kThreads = 256;
constexpr int kSide = 64;
constexpr int kLines = kThreads / kSide;

template <class Source, class Target>
__global__ void __launch_bounds__(kThreads) transpose_tiles(const TransposeParams params) {
  using T = OpMath<Target>;
  __shared__ T tile[kSide][kSide + 1];
  const int along = threadIdx.x % kSide;
  const int line = threadIdx.x / kSide;
  const int64_t down = ceil_div(params.rows, kSide);
  const int64_t across = ceil_div(params.columns, kSide);
  for (int64_t index = blockIdx.x; index < params.matrices * down * across; index += gridDim.x) {
    const int64_t band = index / across;
    const int64_t matrix = band / down;
    const int64_t top = (band - matrix * down) * kSide;
    const int64_t left = (index - band * across) * kSide;
    const auto rows = static_cast<int>(min<int64_t>(params.rows - top, kSide));
    const auto columns = static_cast<int>(min<int64_t>(params.columns - left, kSide));

    const Source* source = static_cast<const Source*>(params.source) +
                           (matrix * params.rows + top + line) * params.columns + left + along;
    const int rows_to_read = along < columns ? rows - line : 0;
    const auto* const bias = static_cast<const Target*>(params.bias);
    const T shift = bias != nullptr && along < columns ? static_cast<T>(bias[left + along]) : 0;
    Source values[kSide / kLines];
#pragma unroll
    for (int i = 0; i < kSide / kLines; ++i) {
      values[i] = i * kLines < rows_to_read ? *source : Source{};
      source += kLines * params.columns;
    }
#pragma unroll
    for (int i = 0; i < kSide / kLines; ++i) {
      tile[line + i * kLines][along] = static_cast<T>(values[i]) + shift;
    }
    __syncthreads();

    Target* target = static_cast<Target*>(params.target) +
                     (matrix * params.columns + left + line) * params.rows + top + along;
    const int columns_to_write = along < rows ? columns - line : 0;
#pragma unroll
    for (int i = 0; i < kSide / kLines; ++i) {
      const auto value = static_cast<Target>(tile[along][line + i * kLines]);
      if (i * kLines < columns_to_write) *target = value;
      target += kLines * params.rows;
    }
    __syncthreads();
  }
}

}  // namespace

void transpose(const Gpu& gpu, const TransposeParams& params) {
  const int64_t tiles =
      params.matrices * ceil_div(params.rows, kSide) * ceil_div(params.columns, kSide);
  dispatch_dtype(params.target_dtype, [&]<class T>(T) {
    launch(params.source_dtype == params.target_dtype ? transpose_tiles<T, T>
                                                      : transpose_tiles<OpMath<T>, T>,
           gpu, blocks_for(tiles, 1), kThreads, 0, params);
  });
}

}  // namespace sceneops::deform_conv_ops
