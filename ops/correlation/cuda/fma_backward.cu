// The backward stencil in float32 and float64.
//
// A thread sums four pixels of several channels. The other input is read from shared memory. The
// weights come straight from global memory, a chunk of nine shifts at a time, and then serve all of
// the thread's channels from registers.

#include "ops/correlation/cuda/backward.cuh"

namespace sceneops::correlation_ops {
namespace {

enum class StoreMode : uint8_t { kElements, kRuns, kChannels };

template <class T>
struct Job : BackwardFrame<T> {
  bool loads_runs;
  StoreMode store_modes[2];
  Divider runs;
  Divider row_sets;
};

template <class T, int kSpacing, int kChannels>
class Thread {
 public:
  using Sums = T[kChannels][kRunPixels];

  __device__ __forceinline__ Thread(const Job<T>& job, const Tile& tile, Share share)
      : job_(job), tile_(tile), share_(share), side_(job.sides[share.side]) {
    int index = threadIdx.x;
    const int paired = job.plan.variant & 1;
    lags_ = (index & paired) != 0;
    index >>= paired;
    column_ = job.runs.take_digit(index) * kRunPixels;
    row_ = (job.row_sets.take_digit(index) << paired) + lags_;
    channel_ = index * kChannels;
  }

  __device__ __forceinline__ void accumulate(Sums& sums) const {
    T* const source = dynamic_shared<T>();
#pragma unroll 1
    for (int index = 0; index < side_.shift_blocks; ++index) {
      const ShiftBlock shifts = side_.shifts.block(index);
      if (!reaches_image(tile_, shifts, side_.source.rows(), side_.source.columns())) continue;
      if (index > 0) __syncthreads();
      side_.source.start_loading(source, tile_,
                                 {share_.first_channel, shifts.row_offset, shifts.column_offset},
                                 threadIdx.x);
      commit_copies();
      if (has_output() && (job_.plan.variant & 2)) prefetch_weights(shifts);
      await_copies(0);
      __syncthreads();
      if (has_output()) add_shift_block(shifts, source, sums);
    }
  }

  __device__ __forceinline__ void store(Sums& sums) const {
    if (!has_output()) return;
    job_.finisher.divide(all_of(sums));
    const Maps gradient = tile_.view<T>(job_.task.gradients[share_.side]);
    const int first_channel = share_.first_channel + channel_;
    const int channels = job_.task.stencil.channels - first_channel;
    const int pixels = tile_.width - tile_.column - column_;
    T* const target = gradient.at<T>(0, first_channel, tile_.row + row_, tile_.column + column_);
    const StoreMode mode = job_.store_modes[share_.side];
    if (mode == StoreMode::kRuns) {
#pragma unroll
      for (int c = 0; c < kChannels; ++c) {
        if (c < channels) {
          store_pack(target + c * gradient.channel_stride,
                     Run{sums[c][0], sums[c][1], sums[c][2], sums[c][3]});
        }
      }
    } else if (mode == StoreMode::kChannels) {
#pragma unroll
      for (int i = 0; i < kChannels; ++i) {
        const int x = i / (kChannels / 4);
        const int c = i % (kChannels / 4) * 4;
        if (c < channels && x < pixels) {
          store_pack(target + x * gradient.column_stride + c,
                     Run{sums[c][x], sums[c + 1][x], sums[c + 2][x], sums[c + 3][x]});
        }
      }
    } else {
#pragma unroll
      for (int i = 0; i < kChannels * kRunPixels; ++i) {
        const int c = i / kRunPixels;
        const int x = i % kRunPixels;
        if (c < channels && x < pixels) {
          target[c * gradient.channel_stride + x * gradient.column_stride] = sums[c][x];
        }
      }
    }
  }

 private:
  static constexpr int kWindowRuns = 1 + kChunkSlots * kSpacing / kRunPixels;
  using Run = Pack<T, kRunPixels>;
  using Weights = T[kSlots][kRunPixels];

  __device__ __forceinline__ bool has_output() const {
    return tile_.row + row_ < tile_.height && tile_.column + column_ < tile_.width &&
           share_.first_channel + channel_ < job_.task.stencil.channels;
  }

  // Weights are loaded only just before their use, so have them on their way from memory by then.
  // The threads that share a cache line divide the planes among them.
  __device__ __forceinline__ void prefetch_weights(const ShiftBlock& shifts) const {
    const int sharers = lesser(job_.runs.divisor(), 8);
    const Maps grad = tile_.view<T>(job_.task.grad);
    const Maps signs = tile_.view<T>(job_.task.signs);
#pragma unroll 1
    for (int u = channel_ / kChannels; u < shifts.u_count; u += job_.plan.groups) {
#pragma unroll 1
      for (int v = shifts.v_begin + column_ / kRunPixels % 8; v < shifts.v_end; v += sharers) {
        const int64_t plane = job_.plane_of(share_.side, shifts.u_begin + u, v);
        prefetch_to_l2(grad.at<T>(0, plane, tile_.row + row_, tile_.column + column_));
        if (job_.task.signs.data != nullptr) {
          prefetch_to_l2(signs.at<T>(0, plane, tile_.row + row_, tile_.column + column_));
        }
      }
    }
  }

  __device__ __forceinline__ void add_shift_block(const ShiftBlock& shifts, const T* source,
                                                  Sums& sums) const {
#pragma unroll 1
    for (int chunk = 0; chunk < job_.plan.chunks && side_.shifts.has_chunk(shifts, chunk);
         ++chunk) {
      const SlotRange slots = side_.shifts.template slots<kSpacing>(shifts, chunk);
      const int window_column = column_ + chunk * kChunkSlots * kSpacing;
#pragma unroll 1
      for (int turn = 0; turn < shifts.u_count; ++turn) {
        const int u = lags_ ? (turn == 0 ? shifts.u_count : turn) - 1 : turn;
        const int partner_row = tile_.row + row_ + shifts.row_offset + u;
        if (!is_inside(partner_row, tile_.height)) continue;

        const WeightPlace place{
            job_.plane_of(share_.side, shifts.u_begin + u, slots.first_shift),
            share_.side == 0 ? tile_.row + row_ : partner_row,
            tile_.column + (share_.side == 0 ? column_ : shifts.column_offset + window_column),
            slots};
        Weights weights;
        load_weights(job_.task.grad, place,
                     [&](int slot, int x, T value) { weights[slot][x] = value; });
        if (job_.task.signs.data != nullptr) {
          load_weights(job_.task.signs, place, [&](int slot, int x, T sign) {
            weights[slot][x] = job_.finisher.leak(weights[slot][x], sign);
          });
        }
        multiply(weights, source + side_.source.offset(channel_, row_ + u, window_column), sums);
      }
    }
  }

  struct WeightPlace {
    int64_t plane;  // Of slot 0, like the column.
    int row;
    int column;
    SlotRange slots;
  };

  // Calls take(slot, x, value) for every weight of a chunk; zero for one that does not exist.
  template <class Take>
  __device__ __forceinline__ void load_weights(const Maps& maps, const WeightPlace& place,
                                               Take take) const {
    const Maps lattice = tile_.view<T>(maps);
    const T* row = lattice.at<T>(0, place.plane, place.row, place.column);
    const auto inside = [&](int slot, int point) {
      return place.slots.has(slot) && place.column + point + 0u < tile_.width + 0u;
    };
    if (!job_.loads_runs) {
      const int skew = share_.side == 0 ? 0 : kSpacing;
      const int64_t slot_stride = share_.side == 0
                                      ? lattice.channel_stride
                                      : kSpacing * lattice.column_stride - lattice.channel_stride;
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot, row += slot_stride) {
#pragma unroll
        for (int x = 0; x < kRunPixels; ++x) {
          take(slot, x, inside(slot, slot * skew + x) ? row[x * tile_.step_x] : T{0});
        }
      }
    } else if (share_.side == 0) {
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot, row += lattice.channel_stride) {
        const Run run = place.slots.has(slot) ? load_pack<kRunPixels>(row) : Run{};
#pragma unroll
        for (int x = 0; x < kRunPixels; ++x) take(slot, x, run[x]);
      }
    } else {
      // Each slot's weights lie one shift further along the row, across two aligned runs.
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot, row -= lattice.channel_stride) {
        const int skip = slot * kSpacing % kRunPixels;
        const int point = slot * kSpacing - skip;
        const Run low = inside(slot, point) ? load_pack<kRunPixels>(row + point) : Run{};
        const Run high = skip > 0 && inside(slot, point + kRunPixels)
                             ? load_pack<kRunPixels>(row + point + kRunPixels)
                             : Run{};
#pragma unroll
        for (int x = 0; x < kRunPixels; ++x) {
          take(slot, x, (skip + x < kRunPixels ? low : high)[(skip + x) % kRunPixels]);
        }
      }
    }
  }

  __device__ __forceinline__ void multiply(const Weights& weights, const T* source,
                                           Sums& sums) const {
#pragma unroll
    for (int c = 0; c < kChannels; ++c, source += side_.source.offset(1, 0, 0)) {
      Run window[kWindowRuns];
#pragma unroll
      for (int i = 0; i < kWindowRuns; ++i) {
        window[i] = load_pack<kRunPixels>(source + i * kRunPixels);
      }
#pragma unroll
      for (int i = 0; i < kSlots * kRunPixels; ++i) {
        const int slot = i / kRunPixels;
        const int x = i % kRunPixels;
        const int point = x + slot * kSpacing;
        sums[c][x] =
            fma(weights[slot][x], window[point / kRunPixels][point % kRunPixels], sums[c][x]);
      }
    }
  }

  const Job<T>& job_;
  const Tile& tile_;
  Share share_;
  const Side<T>& side_;
  bool lags_;
  int column_;  // Within the tile.
  int row_;
  int channel_;  // Within the block's share.
};

template <class T, int kSpacing, int kChannels, int kThreads>
__global__ void __launch_bounds__(kThreads, 1) fma_backward(const Job<T> job) {
  const Tile tile = own_tile(job.grid);
  if (tile.image >= job.grid.images()) return;
  const Share share = job.share_of(tile);
  const Thread<T, kSpacing, kChannels> thread(job, tile, share);
  typename Thread<T, kSpacing, kChannels>::Sums sums = {};
  thread.accumulate(sums);
  if (!job.redo_unless_finite(sums, tile, share)) thread.store(sums);
}

template <class T>
StoreMode store_mode(const Maps& gradient, const Stencil& stencil, const TileGrid& grid) {
  if (moves_runs<T>(gradient, stencil, grid)) return StoreMode::kRuns;
  return access_width<T>(gradient, &Maps::channel_stride, stencil.channels, 4) == 4
             ? StoreMode::kChannels
             : StoreMode::kElements;
}

template <class T>
cudaError_t launch_for(const StencilBackward& task, const Plan& plan, const Gpu& gpu) {
  const Stencil& stencil = task.stencil;
  const auto frame = BackwardFrame<T>::make(
      task, plan, plan.spacing,
      [&](const Maps& maps, const TileGrid& grid, typename Box<T>::Sizes sizes) {
        int pitch = sizes.columns;
        if (plan.tile_width == 8 || plan.tile_width == 16) {
          pitch = round_up_to_odd(pitch, plan.tile_width >> (plan.variant & 1));
        }
        return Box<T>::planar(maps, stencil, grid, sizes, pitch);
      });
  const Job<T> job{
      frame,
      moves_runs<T>(task.grad, stencil, frame.grid) &&
          (task.signs.data == nullptr || moves_runs<T>(task.signs, stencil, frame.grid)),
      {store_mode<T>(task.gradients[0], stencil, frame.grid),
       store_mode<T>(task.gradients[1], stencil, frame.grid)},
      Divider(plan.tile_width / kRunPixels),
      Divider(plan.tile_height >> (plan.variant & 1)),
  };
  void (*kernel)(Job<T>);
  if constexpr (sizeof(T) == 8) {
    kernel = plan.spacing == 1 ? fma_backward<T, 1, 8, 256> : fma_backward<T, 2, 8, 256>;
  } else if (plan.channels / plan.groups == 16) {
    kernel = plan.spacing == 1 ? fma_backward<T, 1, 16, 384> : fma_backward<T, 2, 16, 384>;
  } else {
    kernel = plan.spacing == 1 ? fma_backward<T, 1, 8, 512> : fma_backward<T, 2, 8, 512>;
  }
  const int threads = job.runs.divisor() * plan.tile_height * plan.groups;
  return launch_tiles(kernel, gpu, threads, sizeof(T) * frame.source_elements(), job);
}

}  // namespace

cudaError_t launch_fma_backward(const StencilBackward& task, const Plan& plan, const Gpu& gpu) {
  return with_wide_type(task.scalar, [&]<class T>(T) { return launch_for<T>(task, plan, gpu); });
}

}  // namespace sceneops::correlation_ops
