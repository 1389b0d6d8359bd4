// Copies between a tensor of any strides and a box of it in shared memory.

#pragma once

#include <type_traits>

#include "ops/common/cuda/divider.h"
#include "ops/common/cuda/scalar.cuh"
#include "ops/correlation/cuda/instructions.cuh"
#include "ops/correlation/cuda/tiling.h"

namespace sceneops::correlation_ops {

// Calls run(width) with the access width, 1, 2 or 4, as a constant.
template <class T, class Run>
__device__ __forceinline__ void with_access_width(int width, Run run) {
  if constexpr (4 * sizeof(T) <= kMaxAccessBytes) {
    if (width == 4) return run(std::integral_constant<int, 4>());
  }
  if constexpr (sizeof(T) != sizeof(float)) {
    if (width == 2) return run(std::integral_constant<int, 2>());
  }
  run(std::integral_constant<int, 1>());
}

// The access width along an axis, out of those that with_access_width offers.
template <class T>
int box_access_width(const Maps& maps, int64_t Maps::*axis, int size) {
  const int width = access_width<T>(maps, axis, size, lesser<int>(4, kMaxAccessBytes / sizeof(T)));
  return sizeof(T) == sizeof(float) && width == 2 ? 1 : width;
}

template <class T>
int row_access_width(const Maps& maps, const Stencil& stencil, const TileGrid& grid) {
  return grid.column_step() == 1 ? box_access_width<T>(maps, &Maps::column_stride, stencil.width)
                                 : 1;
}

// Whether any aligned run of a lattice row can be moved as one.
template <class T>
bool moves_runs(const Maps& maps, const Stencil& stencil, const TileGrid& grid) {
  return grid.column_step() == 1 &&
         access_width<T>(maps, &Maps::column_stride, stencil.width, kRunPixels) == kRunPixels;
}

inline bool is_channels_last(const Maps& maps, const Stencil& stencil) {
  return maps.channel_stride == 1 && stencil.channels > 1 && maps.column_stride > 1;
}

template <class T>
class Box {
 public:
  struct Sizes {
    int channels;
    int rows;
    int columns;
  };

  // In shared memory each channel is a plane of rows `pitch` apart.
  static Box planar(const Maps& maps, const Stencil& stencil, const TileGrid& grid, Sizes sizes,
                    int pitch) {
    Box box(maps, stencil, sizes);
    box.channel_stride_ = round_up_to_odd(sizes.rows * pitch, kBankElements);
    box.row_stride_ = pitch;
    box.column_stride_ = 1;
    box.elements_ = sizes.channels * box.channel_stride_;
    box.channels_first_ = is_channels_last(maps, stencil);
    box.width_ = box.channels_first_ ? 1 : row_access_width<T>(maps, stencil, grid);
    box.count_accesses(sizes);
    return box;
  }

  // In shared memory the tensor keeps its own order, planar or channels-last.
  static Box in_tensor_order(const Maps& maps, const Stencil& stencil, const TileGrid& grid,
                             Sizes sizes) {
    if (!is_channels_last(maps, stencil)) return planar(maps, stencil, grid, sizes, sizes.columns);
    Box box(maps, stencil, sizes);
    box.channel_stride_ = 1;
    box.column_stride_ = round_up_to_odd(sizes.channels, kBankElements);
    box.row_stride_ = sizes.columns * box.column_stride_;
    box.elements_ = sizes.rows * box.row_stride_;
    box.channels_first_ = true;
    box.width_ = box_access_width<T>(maps, &Maps::channel_stride, stencil.channels);
    box.count_accesses(sizes);
    return box;
  }

  SCENEOPS_INLINE int elements() const { return elements_; }
  SCENEOPS_INLINE int rows() const { return rows_; }
  SCENEOPS_INLINE int columns() const { return columns_; }
  SCENEOPS_INLINE bool is_planar() const { return column_stride_ == 1; }

  SCENEOPS_INLINE int offset(int channel, int row, int column) const {
    return channel * channel_stride_ + row * row_stride_ + column * column_stride_;
  }

  // Where the box starts: a channel, and a point relative to the tile.
  struct Corner {
    int channel;
    int row_offset;
    int column_offset;
  };

  // Starts filling the box, with zeros beyond the tensor. The whole block calls it; `thread` is any
  // numbering of its threads.
  __device__ __forceinline__ void start_loading(T* shared, const Tile& tile, Corner corner,
                                                int thread) const {
    const int first_row = tile.row + corner.row_offset;
    for_each_column(tile, corner, thread,
                    [&](auto width, int offset, const T* global, int64_t pitch, bool inside) {
                      const unsigned height = inside ? tile.height : 0;
                      const auto wanted = [&](int row) { return first_row + row + 0u < height; };
                      load_column<width.value>(shared + offset, global, pitch, wanted);
                    });
  }

  // Writes the part of the box that is inside the tensor.
  __device__ __forceinline__ void store(const T* shared, const Tile& tile, int channel) const {
    const int rows = lesser(rows_, tile.height - tile.row);
    for_each_column(tile, {channel, 0, 0}, threadIdx.x,
                    [&](auto width, int offset, T* global, int64_t pitch, bool inside) {
                      if (!inside) return;
#pragma unroll 4
                      for (int row = 0; row < rows; ++row) {
                        store_pack(global + row * pitch,
                                   load_pack<width.value>(shared + offset + row * row_stride_));
                      }
                    });
  }

 private:
  static constexpr int kBankElements = kMaxAccessBytes / sizeof(T);

  Box(const Maps& maps, const Stencil& stencil, Sizes sizes)
      : maps_(maps),
        tensor_channels_(stencil.channels),
        rows_(sizes.rows),
        columns_(sizes.columns) {}

  void count_accesses(Sizes sizes) {
    accesses_per_line_ = Divider((channels_first_ ? sizes.channels : sizes.columns) / width_);
    accesses_per_row_ = sizes.channels * sizes.columns / width_;
  }

  // Threads spread over one row of the box in the tensor's memory order, and each goes straight
  // down from there, so that the index arithmetic is paid once for all rows.
  template <class Visit>
  __device__ __forceinline__ void for_each_column(const Tile& tile, Corner corner, int thread,
                                                  Visit visit) const {
    with_access_width<T>(width_, [&](auto width) {
#pragma unroll 1
      for (int access = thread; access < accesses_per_row_; access += blockDim.x) {
        int line = access;
        const int along_line = accesses_per_line_.take_digit(line) * width.value;
        const int channel = channels_first_ ? along_line : line;
        const int column = channels_first_ ? line : along_line;
        const int tensor_channel = corner.channel + channel;
        const int tensor_column = tile.column + corner.column_offset + column;
        const Maps lattice = tile.view<T>(maps_);
        visit(width, offset(channel, 0, column),
              lattice.at<T>(0, tensor_channel, tile.row + corner.row_offset, tensor_column),
              lattice.row_stride,
              tensor_channel < tensor_channels_ && is_inside(tensor_column, tile.width));
      }
    });
  }

  template <int kWidth, class Wanted>
  __device__ __forceinline__ void load_column(T* shared, const T* global, int64_t pitch,
                                              Wanted wanted) const {
    if constexpr (kWidth * sizeof(T) >= 4) {
#pragma unroll 2
      for (int row = 0; row < rows_; ++row, shared += row_stride_, global += pitch) {
        start_copy<kWidth>(shared, global, wanted(row));
      }
    } else {
      // Too narrow for an asynchronous copy: keep several loads in flight instead.
      constexpr int kBatch = 6;
#pragma unroll 1
      for (int first = 0; first < rows_; first += kBatch) {
        T values[kBatch];
#pragma unroll
        for (int i = 0; i < kBatch; ++i, global += pitch) {
          values[i] = first + i < rows_ && wanted(first + i) ? *global : T{};
        }
#pragma unroll
        for (int i = 0; i < kBatch; ++i, shared += row_stride_) {
          if (first + i < rows_) *shared = values[i];
        }
      }
    }
  }

  Maps maps_;
  int tensor_channels_;
  int rows_;
  int columns_;
  int channel_stride_ = 0;  // In shared memory.
  int row_stride_ = 0;
  int column_stride_ = 0;
  int elements_ = 0;
  bool channels_first_ = false;  // Whether neighbouring threads take neighbouring channels.
  int width_ = 1;                // Elements in one access.
  int accesses_per_row_ = 0;
  Divider accesses_per_line_;
};

}  // namespace sceneops::correlation_ops
