// Copies a box of a planar tensor to shared memory with the copy engine of sm_90 and later. One
// thread asks for the whole box, zero padding included, and the others only wait.

#pragma once

#include <cuda.h>

#include "ops/correlation/cuda/bulk_instructions.cuh"
#include "ops/correlation/cuda/layout.cuh"
#include "ops/correlation/cuda/tiling.h"

namespace sceneops::correlation_ops {

class BulkBox {
 public:
  // The engine packs the box tightly: its rows are as wide as the layout's pitch.
  BulkBox(const Accessor& maps, const Stencil& stencil, const TileGrid& grid, BoxSizes sizes,
          int pitch)
      : sizes_(sizes), layout_(BoxLayout::packed_planes(sizes, pitch)) {
    constexpr int kMaxSide = 256;
    constexpr int kMaxStep = 8;
    const int step = stencil.vertical.step;
    if (maps.column_stride != 1 || grid.column_step() != 1 || step > kMaxStep ||
        max(max(pitch, sizes.channels), sizes.rows * step) > kMaxSide ||
        min(min(maps.row_stride, maps.channel_stride), maps.image_stride) <= 0 ||
        access_width<float>(maps, &Accessor::column_stride, kRunPixels, kRunPixels) != kRunPixels) {
      return;
    }
    const auto count = [](int64_t value) { return static_cast<cuuint64_t>(value); };
    const auto side = [](int value) { return static_cast<cuuint32_t>(value); };
    const cuuint64_t extents[] = {count(stencil.width), count(stencil.height),
                                  count(stencil.channels), count(stencil.images)};
    const cuuint64_t strides[] = {maps.row_stride * sizeof(float),
                                  maps.channel_stride * sizeof(float),
                                  maps.image_stride * sizeof(float)};
    const cuuint32_t box[] = {side(pitch), side(sizes.rows * step), side(sizes.channels), 1};
    const cuuint32_t steps[] = {1, side(step), 1, 1};
    is_usable_ = describe_float_tensor(map_, maps.data, extents, strides, box, steps);
  }

  // Whether the engine can copy from this tensor.
  bool is_usable() const { return is_usable_; }

  SCENEOPS_INLINE const BoxSizes& sizes() const { return sizes_; }
  SCENEOPS_INLINE const BoxLayout& layout() const { return layout_; }
  SCENEOPS_INLINE int bytes() const { return layout_.elements * int{sizeof(float)}; }

  // `shared` is aligned to 128 bytes, and the barrier expects bytes() more.
  __device__ __forceinline__ void start_loading(float* shared, const Tile& tile, int row_offset,
                                                int column_offset, int first_channel,
                                                CopyBarrier& barrier) const {
    start_bulk_copy(shared, map_, tile.x + column_offset, tile.y + row_offset * tile.step_y,
                    first_channel, tile.image, barrier);
  }

 private:
  CUtensorMap map_{};
  BoxSizes sizes_;
  BoxLayout layout_;
  bool is_usable_ = false;
};

}  // namespace sceneops::correlation_ops
