// Copies between a tensor of any strides and a box of it in shared memory.

#pragma once

#include <type_traits>

#include "ops/common/cuda/vector.cuh"
#include "ops/common/divider.h"
#include "ops/correlation/cuda/instructions.cuh"
#include "ops/correlation/cuda/layout.cuh"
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
int box_access_width(const Accessor& maps, int64_t Accessor::*axis, int size) {
  const int width = access_width<T>(maps, axis, size, min<int>(4, kMaxAccessBytes / sizeof(T)));
  return sizeof(T) == sizeof(float) && width == 2 ? 1 : width;
}

template <class T>
int row_access_width(const Accessor& maps, const Stencil& stencil, const TileGrid& grid) {
  return grid.column_step() == 1
             ? box_access_width<T>(maps, &Accessor::column_stride, stencil.width)
             : 1;
}

// Whether any aligned run of a lattice row can be moved as one.
template <class T>
bool moves_runs(const Accessor& maps, const Stencil& stencil, const TileGrid& grid) {
  return grid.column_step() == 1 &&
         access_width<T>(maps, &Accessor::column_stride, stencil.width, kRunPixels) == kRunPixels;
}

// Whether a tensor's rows are contiguous, but no two of their halves can be loaded as one. Such
// loads cannot be asynchronous, so a thread gathers whole runs, to have enough of them in flight.
template <class T>
bool gathers_runs(const Accessor& maps, const Stencil& stencil, const TileGrid& grid) {
  return sizeof(T) == 2 && maps.column_stride == 1 && grid.column_step() == 1 &&
         row_access_width<T>(maps, stencil, grid) == 1;
}

// A run's first `count` halves, and zeros for the rest. They are packed apart from the loads, which
// could otherwise not overlap.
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

// Threads spread over the two axes that are closest in the tensor's memory, and each walks along
// the third, so that its index arithmetic is paid once for many copies.
template <class T>
class Box {
 public:
  Box(const Accessor& maps, const Stencil& stencil, const TileGrid& grid, BoxSizes sizes,
      BoxLayout layout, int threads, Direction direction = Direction::kLoad)
      : maps_(maps),
        sizes_(sizes),
        layout_(layout),
        tensor_channels_(stencil.channels),
        is_channels_last_(is_channels_last(maps, stencil)) {
    if (!is_channels_last_) {
      gathers_ = direction == Direction::kLoad && gathers_runs<T>(maps, stencil, grid);
      width_ = gathers_ ? kRunPixels : row_access_width<T>(maps, stencil, grid);
    } else if (!layout.is_planar()) {
      width_ = box_access_width<T>(maps, &Accessor::channel_stride, stencil.channels);
    }
    inner_ = Divider((is_channels_last_ ? sizes.channels : sizes.columns) / width_);
    middle_ = Divider(is_channels_last_ ? sizes.columns : sizes.rows);
    walk_ = is_channels_last_ ? sizes.rows : sizes.channels;
    // Spare threads take a part of the walk each, while that stays long enough to pay.
    const int starts = inner_.divisor() * middle_.divisor();
    steps_ = ceil_div(walk_, max(min(threads / starts, walk_ / kBatch), 1));
    if (!is_channels_last_) steps_ = round_up(steps_, kBatch);
    walkers_ = starts * ceil_div(walk_, steps_);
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
    return {tile.view<T>(maps_, row_offset, column_offset),
            {-row, tile.height - row},
            {-column, tile.width - column}};
  }

  // Starts filling the box, with zeros beyond the tensor. The whole block calls it; `thread` is any
  // numbering of its threads.
  __device__ __forceinline__ void start_loading(T* shared, const Place& place, int first_channel,
                                                int thread) const {
    for_each_walk(place, first_channel, thread, [&](auto width, Walk walk) {
      T* target = shared + walk.offset;
      int step = 0;
      if constexpr (sizeof(T) == 2 && width.value == kRunPixels) {
        if (gathers_) return gather_runs(target, walk);
      }
      if constexpr (width.value * sizeof(T) < 4) {
#pragma unroll 1
        for (; step < walk.steps; step += kBatch, target += kBatch * walk.shared_stride) {
          copy_batch_through_registers(target, walk, step);
        }
      } else {
        // Most walks are inside the tensor for all their steps or for none, and need no test for
        // each.
        const bool is_inside = walk.inside.end > walk.inside.begin;
        const int alike = !is_inside ? walk.steps : walk.inside.begin == 0 ? walk.inside.end : 0;
#pragma unroll 1
        for (; step + kBatch <= alike; step += kBatch) {
#pragma unroll
          for (int i = 0; i < kBatch; ++i, target += walk.shared_stride, walk.advance()) {
            start_copy<width.value>(target, walk.global, is_inside);
          }
        }
#pragma unroll 2
        for (; step < walk.steps; ++step, target += walk.shared_stride, walk.advance()) {
          start_copy<width.value>(target, walk.global, walk.is_inside(step));
        }
      }
    });
  }

  // Writes the part of the box that is inside the tensor.
  __device__ __forceinline__ void store(const T* shared, const Place& place,
                                        int first_channel) const {
    for_each_walk(place, first_channel, threadIdx.x, [&](auto width, Walk walk) {
      const T* source = shared + walk.offset;
#pragma unroll 4
      for (int step = 0; step < walk.steps; ++step) {
        const auto words = load_words<width.value>(source);
        if (walk.is_inside(step)) store_words<width.value>(walk.global, words);
        source += walk.shared_stride;
        walk.advance();
      }
    });
  }

 private:
  static constexpr int kBatch = 8;  // Steps of a walk that are unrolled.

  struct Walk {
    T* global;
    int64_t global_bytes;  // From one step to the next.
    int offset;            // In shared memory.
    int shared_stride;
    int steps;
    Range inside;
    int columns;  // From the walk's to the end of the row.

    __device__ __forceinline__ void advance() { global = advanced(global, global_bytes); }

    __device__ __forceinline__ bool is_inside(int step) const {
      return sceneops::is_inside(step - inside.begin, inside.end - inside.begin);
    }
  };

  // One half is too narrow for an asynchronous copy.
  __device__ __forceinline__ static void copy_batch_through_registers(T* target, Walk& walk,
                                                                      int first) {
    T values[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i, walk.advance()) {
      values[i] = walk.is_inside(first + i) ? *walk.global : T{};
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + i < walk.steps) target[i * walk.shared_stride] = values[i];
    }
  }

  __device__ __forceinline__ static void gather_runs(T* target, Walk& walk) {
#pragma unroll 1
    for (int first = 0; first < walk.steps; first += kBatch) {
      GatheredRun runs[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i, walk.advance()) {
        runs[i] = GatheredRun::at(walk.global, first + i < walk.inside.end ? walk.columns : 0);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i, target += walk.shared_stride) {
        if (first + i < walk.steps) store_words<kRunPixels>(target, runs[i].words());
      }
    }
  }

  template <class Visit>
  __device__ __forceinline__ void for_each_walk(const Place& place, int first_channel, int thread,
                                                Visit visit) const {
    if (thread >= walkers_) return;
    dispatch_bool(is_channels_last_, [&](auto channels_last) {
      const LatticeView<T>& view = place.view;
      const int channels = tensor_channels_ - first_channel;
#pragma unroll 1
      for (int walker = thread; walker < walkers_; walker += blockDim.x) {
        int outer = walker;
        const int inner = inner_.divmod(outer) * width_;
        const int middle = middle_.divmod(outer);
        outer *= steps_;
        const int channel = channels_last.value ? inner : outer;
        const int row = channels_last.value ? outer : middle;
        const int column = channels_last.value ? middle : inner;

        Walk walk;
        walk.global = view.at(static_cast<uint32_t>(first_channel + channel), row, column);
        walk.global_bytes =
            (channels_last.value ? view.row_stride : view.channel_stride) * int{sizeof(T)};
        walk.offset = layout_.offset(channel, row, column);
        walk.shared_stride = channels_last.value ? layout_.row_stride : layout_.channel_stride;
        walk.steps = min(steps_, walk_ - outer);
        walk.columns = place.columns.end - column;
        const bool meets_tensor = place.columns.has(column) &&
                                  (channels_last.value ? channel < channels : place.rows.has(row));
        const Range along = channels_last.value ? place.rows : Range{0, channels};
        walk.inside.begin = channels_last.value ? max(along.begin - outer, 0) : 0;
        walk.inside.end =
            max(meets_tensor ? min(along.end - outer, walk.steps) : 0, walk.inside.begin);
        if constexpr (channels_last.value && sizeof(T) >= 4) {
          visit(std::integral_constant<int, 1>(), walk);  // These are transposed on the way.
        } else {
          with_access_width<T>(width_, [&](auto width) { visit(width, walk); });
        }
      }
    });
  }

  Accessor maps_;
  BoxSizes sizes_;
  BoxLayout layout_;
  int tensor_channels_;
  bool is_channels_last_;
  bool gathers_ = false;
  int width_ = 1;  // Elements in one access.
  Divider inner_;
  Divider middle_;
  int walk_;   // The length of the outer axis,
  int steps_;  // and of one thread's part of it.
  int walkers_;
};

}  // namespace sceneops::correlation_ops
