// What all four tiled kernels share: their launch, and the layout of their shared memory.

#pragma once

#include <limits>
#include <type_traits>

#include "ops/common/cuda/launch.cuh"
#include "ops/common/cuda/tma.cuh"
#include "ops/common/cuda/vector.cuh"
#include "ops/correlation/cuda/plan.h"
#include "ops/correlation/cuda/tiling.h"

namespace sceneops::correlation_ops {

// The slots of a chunk, counting the one it shares with the next.
constexpr int kSlots = kChunkSlots + 1;

// Dynamic shared memory holds an mbarrier for each stage, and then the kernel's data.
constexpr int kBarrierBytes = 128;

__device__ __forceinline__ tma::Mbarrier& stage_barrier(int index) {
  return dynamic_shared<tma::Mbarrier>()[index];
}

template <class T>
__device__ __forceinline__ T* shared_data() {
  return dynamic_shared<T>() + kBarrierBytes / sizeof(T);
}

template <class Params>
void launch_tiles(void (*kernel)(Params), const Gpu& gpu, int threads, size_t data_bytes,
                  const Params& params) {
  const int64_t blocks = params.grid.blocks_per_image();
  if (blocks >= std::numeric_limits<int>::max()) check(cudaErrorInvalidConfiguration);
  const int images = params.grid.images();
  const dim3 grid(blocks, min(images, TileGrid::kImagesPerLayer),
                  ceil_div(images, TileGrid::kImagesPerLayer));
  launch(kernel, gpu, grid, threads, kBarrierBytes + static_cast<int>(data_bytes), params);
}

// The grid's last z may have blocks past the last image.
__device__ __forceinline__ Tile own_tile(const TileGrid& grid) {
  return grid.tile(blockIdx.x, blockIdx.y + blockIdx.z * TileGrid::kImagesPerLayer);
}

// Hides a value from the optimiser. What depends on it is then computed again here, rather than
// held in registers, or spilled, across a loop that needs them all.
__device__ __forceinline__ int opaque(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

// Calls visit(elements...) at each position of register arrays of one shape, of any rank.
template <class Visit, class Array, class... Others>
__device__ __forceinline__ void zip(Visit visit, Array& array, Others&... others) {
  if constexpr (std::is_array_v<Array>) {
#pragma unroll
    for (int i = 0; i < static_cast<int>(std::extent_v<Array>); ++i)
      zip(visit, array[i], others[i]...);
  } else {
    visit(array, others...);
  }
}

// A box is the part of a tensor that a block holds in shared memory.
struct BoxSizes {
  int channels;
  int rows;
  int columns;
};

inline BoxSizes tile_sizes(const Plan& plan) {
  return {plan.channels, plan.tile_height, plan.tile_width};
}

// The part of the other input that a tile reaches under one shift block.
inline BoxSizes region_sizes(const Plan& plan, int slot_points) {
  return {plan.channels, plan.region_height(), plan.region_width(slot_points)};
}

// Eight 16-byte accesses fill the banks once.
template <class T>
constexpr int kBankElements = kPieceValues<T>;

struct BoxLayout {
  int channel_stride;
  int row_stride;
  int column_stride;
  int elements;

  static BoxLayout packed_planes(BoxSizes sizes, int pitch) {
    return {sizes.rows * pitch, pitch, 1, sizes.channels * sizes.rows * pitch};
  }

  // Padded so that eight neighbouring channels fall on different banks.
  template <class T>
  static BoxLayout padded_planes(BoxSizes sizes, int pitch) {
    const int plane = round_up_to_odd(sizes.rows * pitch, kBankElements<T>);
    return {plane, pitch, 1, sizes.channels * plane};
  }

  // The tensor's own order, NCHW or NHWC, since ldmatrix can transpose as it loads.
  template <class T>
  static BoxLayout like(const Accessor& tensor, const Stencil& stencil, BoxSizes sizes) {
    if (!is_channels_last(tensor, stencil)) return padded_planes<T>(sizes, sizes.columns);
    const int pixel = round_up_to_odd(sizes.channels, kBankElements<T>);
    return {1, sizes.columns * pixel, pixel, sizes.rows * sizes.columns * pixel};
  }

  SCENEOPS_INLINE bool is_nchw() const { return column_stride == 1; }

  SCENEOPS_INLINE int offset(int channel, int row, int column) const {
    return channel * channel_stride + row * row_stride + column * column_stride;
  }

  // The offset that this lane gives ldmatrix, if its 8x8 matrix starts at this place.
  __device__ __forceinline__ int lane_offset(int channel, int row, int column) const {
    const int line = threadIdx.x % 8;
    return is_nchw() ? offset(channel + line, row, column) : offset(channel, row, column + line);
  }
};

}  // namespace sceneops::correlation_ops
