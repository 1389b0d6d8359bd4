// Copies a box of a tensor to shared memory, with zeros beyond the tensor's edges. Box does so with
// cp.async, for any strides, and can also store. TmaBox does so with TMA, for aligned NCHW float32.

#pragma once

#include <type_traits>

#include "ops/common/cuda/cp_async.cuh"
#include "ops/common/cuda/tma.cuh"
#include "ops/common/cuda/vector.cuh"
#include "ops/common/divider.h"
#include "ops/correlation/cuda/tiled.cuh"

namespace sceneops::correlation_ops {

// Calls run(width) with the access width, 1, 2 or 4, as a constant.
template <class T, class Run>
__device__ __forceinline__ void with_access_width(int width, Run run) {
  if constexpr (4 * sizeof(T) <= kPieceBytes) {
    if (width == 4) return run(std::integral_constant<int, 4>());
  }
  if constexpr (sizeof(T) != sizeof(float)) {
    if (width == 2) return run(std::integral_constant<int, 2>());
  }
  run(std::integral_constant<int, 1>());
}

// The access width along an axis, out of those that with_access_width offers.
template <class T>
int box_access_width(const Accessor& tensor, int64_t Accessor::*axis, int size) {
  const int width = access_width<T>(tensor, axis, size, min<int>(4, kPieceBytes / sizeof(T)));
  return sizeof(T) == sizeof(float) && width == 2 ? 1 : width;
}

template <class T>
int row_access_width(const Accessor& tensor, const Stencil& stencil, const TileGrid& grid) {
  return grid.column_step() == 1
             ? box_access_width<T>(tensor, &Accessor::column_stride, stencil.width)
             : 1;
}

// Whether any aligned run of a lattice row can be moved as one.
template <class T>
bool moves_runs(const Accessor& tensor, const Stencil& stencil, const TileGrid& grid) {
  return grid.column_step() == 1 &&
         access_width<T>(tensor, &Accessor::column_stride, stencil.width, kRunPixels) == kRunPixels;
}

// Whether a half tensor's rows are contiguous, but not aligned to 4 bytes, the least that cp.async
// copies. A thread then loads whole runs element by element, to keep enough loads in flight.
template <class T>
bool gathers_runs(const Accessor& tensor, const Stencil& stencil, const TileGrid& grid) {
  return sizeof(T) == 2 && tensor.column_stride == 1 && grid.column_step() == 1 &&
         row_access_width<T>(tensor, stencil, grid) == 1;
}

// A run's first `count` halves, and zeros for the rest. Packing them into words is a separate step,
// so that the loads can overlap.
struct GatheredRun {
  uint32_t halves[kRunPixels];

  __device__ __forceinline__ static GatheredRun at(const void* source, int count) {
    GatheredRun run;
#pragma unroll
    for (int i = 0; i < kRunPixels; ++i) {
      run.halves[i] = i < count ? static_cast<const uint16_t*>(source)[i] : 0;
    }
    return run;
  }

  __device__ __forceinline__ Vector<uint32_t, 2> words() const {
    return {halves[0] + halves[1] * 0x10000U, halves[2] + halves[3] * 0x10000U};
  }
};

enum class Direction : uint8_t { kLoad, kStore };

// Threads spread over the tensor's two innermost axes, and each copies a line along the third, so
// that its index arithmetic is paid once for many copies.
template <class T>
class Box {
 public:
  Box(const Accessor& tensor, const Stencil& stencil, const TileGrid& grid, BoxSizes sizes,
      BoxLayout layout, int threads, Direction direction = Direction::kLoad)
      : tensor_(tensor),
        sizes_(sizes),
        layout_(layout),
        tensor_channels_(stencil.channels),
        is_channels_last_(is_channels_last(tensor, stencil)) {
    if (!is_channels_last_) {
      gathers_ = direction == Direction::kLoad && gathers_runs<T>(tensor, stencil, grid);
      width_ = gathers_ ? kRunPixels : row_access_width<T>(tensor, stencil, grid);
    } else if (!layout.is_nchw()) {
      width_ = box_access_width<T>(tensor, &Accessor::channel_stride, stencil.channels);
    }
    inner_ = Divider((is_channels_last_ ? sizes.channels : sizes.columns) / width_);
    middle_ = Divider(is_channels_last_ ? sizes.columns : sizes.rows);
    outer_size_ = is_channels_last_ ? sizes.rows : sizes.channels;
    // With threads to spare, the lines are cut shorter, down to kBatch steps.
    const int starts = inner_.divisor() * middle_.divisor();
    steps_ = ceil_div(outer_size_, max(min(threads / starts, outer_size_ / kBatch), 1));
    if (!is_channels_last_) steps_ = round_up(steps_, kBatch);
    lines_ = starts * ceil_div(outer_size_, steps_);
  }

  SCENEOPS_INLINE const BoxSizes& sizes() const { return sizes_; }
  SCENEOPS_INLINE const BoxLayout& layout() const { return layout_; }

  struct Range {
    int begin;
    int end;

    __device__ __forceinline__ bool has(int index) const { return index >= begin && index < end; }
  };

  // The box laid over the tensor, and the rows and columns of it that are inside the image.
  struct Place {
    LatticeView<T> view;
    Range rows;
    Range columns;
  };

  __device__ __forceinline__ Place place(const Tile& tile, int row_offset = 0,
                                         int column_offset = 0) const {
    const int row = tile.row + row_offset;
    const int column = tile.column + column_offset;
    return {tile.view<T>(tensor_, row_offset, column_offset),
            {-row, tile.height - row},
            {-column, tile.width - column}};
  }

  // Starts filling the box, with zeros beyond the tensor. The whole block calls it; `thread` is any
  // numbering of its threads.
  __device__ __forceinline__ void start_loading(T* shared, const Place& place, int first_channel,
                                                int thread) const {
    for_each_line(place, first_channel, thread, [&](auto width, Line line) {
      T* target = shared + line.offset;
      int step = 0;
      if constexpr (sizeof(T) == 2 && width.value == kRunPixels) {
        if (gathers_) return gather_runs(target, line);
      }
      if constexpr (width.value * sizeof(T) < 4) {
#pragma unroll 1
        for (; step < line.steps; step += kBatch, target += kBatch * line.shared_stride) {
          copy_batch_through_registers(target, line, step);
        }
      } else {
        // Most lines are wholly inside the tensor or wholly outside, and need only one test.
        const bool is_inside = line.inside.end > line.inside.begin;
        const int uniform_steps = !is_inside               ? line.steps
                                  : line.inside.begin == 0 ? line.inside.end
                                                           : 0;
#pragma unroll 1
        for (; step + kBatch <= uniform_steps; step += kBatch) {
#pragma unroll
          for (int i = 0; i < kBatch; ++i, target += line.shared_stride, line.advance()) {
            cp_async::copy<width.value>(target, line.global, is_inside);
          }
        }
#pragma unroll 2
        for (; step < line.steps; ++step, target += line.shared_stride, line.advance()) {
          cp_async::copy<width.value>(target, line.global, line.is_inside(step));
        }
      }
    });
  }

  // Writes the part of the box that is inside the tensor.
  __device__ __forceinline__ void store(const T* shared, const Place& place,
                                        int first_channel) const {
    for_each_line(place, first_channel, threadIdx.x, [&](auto width, Line line) {
      const T* source = shared + line.offset;
#pragma unroll 4
      for (int step = 0; step < line.steps; ++step) {
        const auto words = load_words<width.value>(source);
        if (line.is_inside(step)) store_words<width.value>(line.global, words);
        source += line.shared_stride;
        line.advance();
      }
    });
  }

 private:
  static constexpr int kBatch = 8;  // Steps of a line that are unrolled.

  struct Line {
    T* global;
    int64_t global_bytes;  // From one step to the next.
    int offset;            // In shared memory.
    int shared_stride;
    int steps;
    Range inside;
    int columns;  // From the line's column to the end of the row.

    __device__ __forceinline__ void advance() { global = advanced(global, global_bytes); }

    __device__ __forceinline__ bool is_inside(int step) const {
      return sceneops::is_inside(step - inside.begin, inside.end - inside.begin);
    }
  };

  // A single half is too narrow for cp.async.
  __device__ __forceinline__ static void copy_batch_through_registers(T* target, Line& line,
                                                                      int first) {
    T values[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i, line.advance()) {
      values[i] = line.is_inside(first + i) ? *line.global : T{};
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + i < line.steps) target[i * line.shared_stride] = values[i];
    }
  }

  __device__ __forceinline__ static void gather_runs(T* target, Line& line) {
#pragma unroll 1
    for (int first = 0; first < line.steps; first += kBatch) {
      GatheredRun runs[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i, line.advance()) {
        runs[i] = GatheredRun::at(line.global, first + i < line.inside.end ? line.columns : 0);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i, target += line.shared_stride) {
        if (first + i < line.steps) store_words<kRunPixels>(target, runs[i].words());
      }
    }
  }

  template <class Visit>
  __device__ __forceinline__ void for_each_line(const Place& place, int first_channel, int thread,
                                                Visit visit) const {
    if (thread >= lines_) return;
    dispatch_bool(is_channels_last_, [&](auto channels_last) {
      const LatticeView<T>& view = place.view;
      const int channels = tensor_channels_ - first_channel;
#pragma unroll 1
      for (int index = thread; index < lines_; index += blockDim.x) {
        int outer = index;
        const int inner = inner_.divmod(outer) * width_;
        const int middle = middle_.divmod(outer);
        outer *= steps_;
        const int channel = channels_last.value ? inner : outer;
        const int row = channels_last.value ? outer : middle;
        const int column = channels_last.value ? middle : inner;

        Line line;
        line.global = view.at(static_cast<uint32_t>(first_channel + channel), row, column);
        line.global_bytes =
            (channels_last.value ? view.row_stride : view.channel_stride) * int{sizeof(T)};
        line.offset = layout_.offset(channel, row, column);
        line.shared_stride = channels_last.value ? layout_.row_stride : layout_.channel_stride;
        line.steps = min(steps_, outer_size_ - outer);
        line.columns = place.columns.end - column;
        const bool meets_tensor = place.columns.has(column) &&
                                  (channels_last.value ? channel < channels : place.rows.has(row));
        const Range along = channels_last.value ? place.rows : Range{0, channels};
        line.inside.begin = channels_last.value ? max(along.begin - outer, 0) : 0;
        line.inside.end =
            max(meets_tensor ? min(along.end - outer, line.steps) : 0, line.inside.begin);
        if constexpr (channels_last.value && sizeof(T) >= 4) {
          visit(std::integral_constant<int, 1>(), line);  // The copy transposes NHWC to NCHW.
        } else {
          with_access_width<T>(width_, [&](auto width) { visit(width, line); });
        }
      }
    });
  }

  Accessor tensor_;
  BoxSizes sizes_;
  BoxLayout layout_;
  int tensor_channels_;
  bool is_channels_last_;
  bool gathers_ = false;
  int width_ = 1;  // Elements in one access.
  Divider inner_;
  Divider middle_;
  int outer_size_;  // The length of the outer axis.
  int steps_;       // The length of a line.
  int lines_;
};

// One thread starts the copy of the whole box, and the others only wait.
class TmaBox {
 public:
  // TMA adds no padding to rows, so the box is made as wide as the pitch.
  TmaBox(const Accessor& tensor, const Stencil& stencil, const TileGrid& grid, BoxSizes sizes,
         int pitch)
      : sizes_(sizes), layout_(BoxLayout::packed_planes(sizes, pitch)) {
    constexpr int kMaxSide = 256;
    constexpr int kMaxStep = 8;
    const int step = stencil.vertical.step;
    if (tensor.column_stride != 1 || grid.column_step() != 1 || step > kMaxStep ||
        max(max(pitch, sizes.channels), sizes.rows * step) > kMaxSide ||
        min(min(tensor.row_stride, tensor.channel_stride), tensor.image_stride) <= 0 ||
        access_width<float>(tensor, &Accessor::column_stride, kRunPixels, kRunPixels) !=
            kRunPixels) {
      return;
    }
    const auto count = [](int64_t value) { return static_cast<cuuint64_t>(value); };
    const auto side = [](int value) { return static_cast<cuuint32_t>(value); };
    const cuuint64_t extents[] = {count(stencil.width), count(stencil.height),
                                  count(stencil.channels), count(stencil.images)};
    const cuuint64_t strides[] = {tensor.row_stride * sizeof(float),
                                  tensor.channel_stride * sizeof(float),
                                  tensor.image_stride * sizeof(float)};
    const cuuint32_t box[] = {side(pitch), side(sizes.rows * step), side(sizes.channels), 1};
    const cuuint32_t steps[] = {1, side(step), 1, 1};
    is_usable_ = tma::encode_tensor_map(map_, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, tensor.data, extents,
                                        strides, box, steps);
  }

  // Whether TMA can copy from this tensor.
  bool is_usable() const { return is_usable_; }

  SCENEOPS_INLINE const BoxSizes& sizes() const { return sizes_; }
  SCENEOPS_INLINE const BoxLayout& layout() const { return layout_; }
  SCENEOPS_INLINE int bytes() const { return layout_.elements * int{sizeof(float)}; }

  // `shared` is aligned to 128 bytes, and the barrier expects bytes() more.
  __device__ __forceinline__ void start_loading(float* shared, const Tile& tile, int row_offset,
                                                int column_offset, int first_channel,
                                                tma::Mbarrier& barrier) const {
    tma::load_4d(
        shared, map_,
        {tile.x + column_offset, tile.y + row_offset * tile.step_y, first_channel, tile.image},
        barrier);
  }

 private:
  CUtensorMap map_{};
  BoxSizes sizes_;
  BoxLayout layout_;
  bool is_usable_ = false;
};

}  // namespace sceneops::correlation_ops
