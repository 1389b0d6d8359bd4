// The backward stencil in float32 and float64, by fused multiply-adds (FMA).
//
// A thread sums four pixels of several channels. The other input is read from shared memory. The
// weights come straight from global memory, a chunk of nine shifts at a time, and then serve all of
// the thread's channels from registers.
//
// Where a window of the input is long, shared-memory bandwidth limits the loop. There neighbouring
// lanes take two neighbouring rows and read the same window, as in fma_forward.cu.

#include "ops/correlation/cuda/backward.cuh"

namespace sceneops::correlation_ops {
namespace {

// The last two are vector stores: along a row (NCHW), or along the channels (NHWC).
enum class StoreMode : uint8_t { kStaged, kRuns, kChannels };

// With shorter windows, the scattered loads of weights cost more than the pairs save.
template <class T>
constexpr bool has_long_windows(int spacing) {
  return sizeof(T) * spacing > sizeof(float);
}

template <class T, class Source>
struct KernelParams : BackwardMainloop<T, Source> {
  bool loads_runs;
  StoreMode store_modes[2];
  bool pairs_rows;
  // threadIdx.x, halved if rows are paired, is divided by these in turn. The last quotient is the
  // thread's group.
  Divider runs;
  Divider rows;
};

template <class T, class Source, int kSpacing, int kChannels>
class Thread {
 public:
  using Sums = T[kChannels][kRunPixels];

  __device__ __forceinline__ Thread(const KernelParams<T, Source>& params, const Tile& tile,
                                    Share share)
      : params_(params), tile_(tile), share_(share), side_(params.sides[share.side]) {
    int index = opaque(threadIdx.x);
    const int pair_bits = kMayPairRows && params.pairs_rows ? 1 : 0;
    lag_ = index & pair_bits;
    index >>= pair_bits;
    column_ = params.runs.divmod(index) * kRunPixels;
    row_ = (params.rows.divmod(index) << pair_bits) + lag_;
    channel_ = index * kChannels;
  }

  __device__ __forceinline__ void add_shift_block(const ShiftBlock& shifts, Sums& sums) const {
#pragma unroll 1
    for (int chunk = 0; chunk < params_.plan.chunks && side_.shifts.has_chunk(shifts, chunk);
         ++chunk) {
      add_chunk(shifts, chunk, sums);
    }
  }

  __device__ __forceinline__ void store(const Sums& totals) const {
    const bool is_finite = params_.are_finite(totals);
    store_quotients(totals, has_output() && is_finite);
    if (is_finite || !has_output()) return;
#pragma unroll 1
    for (int i = 0; i < kChannels * kRunPixels; ++i) {
      params_.recompute(tile_, share_, channel_ + i / kRunPixels, row_, column_ + i % kRunPixels);
    }
  }

 private:
  static constexpr int kWindowRuns = 1 + kChunkSlots * kSpacing / kRunPixels;
  static constexpr bool kMayPairRows = has_long_windows<T>(kSpacing);
  using Run = Vector<T, kRunPixels>;
  using Weights = T[kSlots][kRunPixels];

  __device__ __forceinline__ void store_quotients(const Sums& totals, bool is_wanted) const {
    Sums sums;
    params_.epilogue_op.divide(totals, sums);
    const LatticeView<T> gradient = tile_.view<T>(params_.gradients[share_.side]);
    const uint32_t first_channel = share_.first_channel + channel_;
    const int channels = params_.stencil.channels - first_channel;
    const int pixels = tile_.width - tile_.column - column_;
    T* const target = gradient.at(first_channel, row_, column_);
    const StoreMode mode = params_.store_modes[share_.side];
    if (mode == StoreMode::kStaged) {
      const RunTarget<T> run_target{target, is_wanted ? pixels : 0,
                                    (1U << min(max(channels, 0), kChannels)) - 1};
      return store_through_shared(sums, params_.pairs_rows ? place_among_row_pairs() : threadIdx.x,
                                  run_target, gradient);
    }
    if (!is_wanted) return;
    if (mode == StoreMode::kRuns) {
#pragma unroll
      for (int c = 0; c < kChannels; ++c) {
        if (c < channels) {
          store_vector(target + c * gradient.channel_stride,
                       Run{sums[c][0], sums[c][1], sums[c][2], sums[c][3]});
        }
      }
    } else {
#pragma unroll
      for (int i = 0; i < kChannels; ++i) {
        const int x = i / (kChannels / 4);
        const int c = i % (kChannels / 4) * 4;
        if (c < channels && x < pixels) {
          store_vector(target + x * gradient.column_stride + c,
                       Run{sums[c][x], sums[c + 1][x], sums[c + 2][x], sums[c + 3][x]});
        }
      }
    }
  }

  __device__ __forceinline__ bool has_output() const {
    return tile_.row + row_ < tile_.height && tile_.column + column_ < tile_.width &&
           share_.first_channel + channel_ < params_.stencil.channels;
  }

  // A partner outside the image is zero in shared memory, so its weight may be any finite number.
  // Weights are therefore read from the nearest place that exists, which needs no branch.
  __device__ __forceinline__ void add_chunk(const ShiftBlock& shifts, int chunk, Sums& sums) const {
    const int window_column = column_ + chunk * kChunkSlots * kSpacing;
    const BoxLayout& layout = side_.source.layout();
    const T* const windows = shared_data<T>() + layout.offset(channel_, row_, window_column);
    const SlotRange slots = side_.shifts.template slots<kSpacing>(shifts, chunk);
    const int column =
        tile_.column + (share_.side == 0 ? column_ : shifts.column_offset + window_column);
    const LatticeView<T> grad = tile_.view<T>(params_.grad, -tile_.row, -tile_.column);
    const bool is_active = has_output();
#pragma unroll 1
    for (int turn = 0; turn < shifts.u_count; ++turn) {
      const int u = kMayPairRows && turn < lag_ ? shifts.u_count - 1 : turn - lag_;
      const int partner_row = tile_.row + row_ + shifts.row_offset + u;
      if (!__any_sync(kFullMask, is_active && is_inside(partner_row, tile_.height))) continue;

      const int64_t plane =
          params_.plane_of(share_.side, shifts.u_begin + u, slots.first_shift + slots.begin);
      const int row = nearest(share_.side == 0 ? tile_.row + row_ : partner_row, tile_.height - 1);
      const T* const source = grad.at(plane, row, 0);
      Weights weights;
      load_weights(source, slots, opaque(column), weights);
      if (!slots.has_all()) {
#pragma unroll
        for (int i = 0; i < kSlots * kRunPixels; ++i) {
          if (!slots.has(i / kRunPixels)) weights[i / kRunPixels][i % kRunPixels] = 0;
        }
      }
      multiply(weights, windows + u * layout.row_stride, sums);
    }
  }

  __device__ __forceinline__ static uint32_t nearest(int index, int last) {
    return max(min(index, last), 0);
  }

  // `row` is column 0 in the plane of the first slot that is used.
  __device__ __forceinline__ void load_weights(const T* row, const SlotRange& slots, int column,
                                               Weights& weights) const {
    const int64_t plane_stride = params_.grad.channel_stride * (share_.side == 0 ? 1 : -1);
    const auto row_of = [&](int slot) {
      return row + nearest(slot - slots.begin, slots.end - 1 - slots.begin) * plane_stride;
    };
    const auto load_run = [&](int slot, int point) {
      return load_vector<kRunPixels>(row_of(slot) +
                                     nearest(column + point, tile_.width - kRunPixels));
    };
    const int skew = share_.side == 0 ? 0 : kSpacing;
    if (!params_.loads_runs && tile_.step_x == 1 &&
        __all_sync(kFullMask,
                   column >= 0 && column + kChunkSlots * skew + kRunPixels <= tile_.width)) {
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        const T* const run = row_of(slot) + static_cast<uint32_t>(column + slot * skew);
#pragma unroll
        for (int x = 0; x < kRunPixels; ++x) weights[slot][x] = run[x];
      }
    } else if (!params_.loads_runs) {
#pragma unroll
      for (int i = 0; i < kSlots * kRunPixels; ++i) {
        const int slot = i / kRunPixels;
        const int x = i % kRunPixels;
        weights[slot][x] =
            row_of(slot)[nearest(column + slot * skew + x, tile_.width - 1) * tile_.step_x];
      }
    } else if (share_.side == 0) {
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        const Run run = load_run(slot, 0);
#pragma unroll
        for (int x = 0; x < kRunPixels; ++x) weights[slot][x] = run[x];
      }
    } else {
      // Each slot's weights lie one shift further along the row, across two aligned runs.
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        const int skip = slot * kSpacing % kRunPixels;
        const Run low = load_run(slot, slot * kSpacing - skip);
        const Run high = skip > 0 ? load_run(slot, slot * kSpacing - skip + kRunPixels) : low;
#pragma unroll
        for (int x = 0; x < kRunPixels; ++x) {
          weights[slot][x] = (skip + x < kRunPixels ? low : high)[(skip + x) % kRunPixels];
        }
      }
    }
  }

  __device__ __forceinline__ void multiply(const Weights& weights, const T* source,
                                           Sums& sums) const {
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      Run window[kWindowRuns];
      load_vectors(source + c * side_.source.layout().channel_stride, window);
#pragma unroll
      // Consecutive FMAs share a value of the window, so it comes from the operand reuse cache.
      for (int i = 0; i < kWindowRuns * kRunPixels * kRunPixels; ++i) {
        const int point = i / kRunPixels;
        const int x = i % kRunPixels;
        if (is_inside(point - x, kSlots * kSpacing) && (point - x) % kSpacing == 0) {
          sums[c][x] = fma(weights[(point - x) / kSpacing][x],
                           window[point / kRunPixels][point % kRunPixels], sums[c][x]);
        }
      }
    }
  }

  const KernelParams<T, Source>& params_;
  const Tile& tile_;
  Share share_;
  const Side<Source>& side_;
  int column_;  // Within the tile.
  int row_;
  int lag_;      // The lower row of a pair is one vertical shift behind.
  int channel_;  // Within the block's share.
};

template <class T, int kChannels>
constexpr int kMaxThreads = FmaBackward::max_threads(sizeof(T), kChannels);

template <class T, class Source, int kSpacing, int kChannels>
__global__ void __launch_bounds__((kMaxThreads<T, kChannels>), 1)
    fma_backward_kernel(const SCENEOPS_GRID_CONSTANT KernelParams<T, Source> params) {
  const Tile tile = own_tile(params.grid);
  if (tile.image >= params.grid.images()) return;
  const Share share = params.share_of(tile);
  // Built again for each step, so that its indices hold no registers in between.
  using Worker = Thread<T, Source, kSpacing, kChannels>;
  typename Worker::Sums sums = {};
  params.for_each_shift_block(
      tile, share, [](const ShiftBlock& /*shifts*/) {},
      [&](const ShiftBlock& shifts) { Worker(params, tile, share).add_shift_block(shifts, sums); });
  Worker(params, tile, share).store(sums);
}

template <class T>
StoreMode store_mode(const Accessor& gradient, const Stencil& stencil, const TileGrid& grid) {
  if (moves_runs<T>(gradient, stencil, grid)) return StoreMode::kRuns;
  return access_width<T>(gradient, &Accessor::channel_stride, stencil.channels, 4) == 4
             ? StoreMode::kChannels
             : StoreMode::kStaged;
}

template <class T, class Source>
auto kernel_for(const Plan& plan) {
  if constexpr (std::is_same_v<T, float>) {
    constexpr int kTwoBundles = 2 * kBundleChannels;
    if (plan.channels == plan.groups * kTwoBundles) {
      return plan.spacing == 1 ? fma_backward_kernel<T, Source, 1, kTwoBundles>
                               : fma_backward_kernel<T, Source, 2, kTwoBundles>;
    }
  }
  return plan.spacing == 1 ? fma_backward_kernel<T, Source, 1, kBundleChannels>
                           : fma_backward_kernel<T, Source, 2, kBundleChannels>;
}

template <class T, class Source>
void launch_mainloop(const Gpu& gpu, const BackwardMainloop<T, Source>& mainloop, int threads) {
  const Plan& plan = mainloop.plan;
  // The pitch of a narrower tile is free of bank conflicts only for single rows.
  const bool pairs_rows =
      has_long_windows<T>(plan.spacing) && plan.tile_height % 2 == 0 && plan.tile_width > 16;
  const KernelParams<T, Source> kernel_params{
      mainloop,
      moves_runs<T>(mainloop.grad, mainloop.stencil, mainloop.grid),
      {store_mode<T>(mainloop.gradients[0], mainloop.stencil, mainloop.grid),
       store_mode<T>(mainloop.gradients[1], mainloop.stencil, mainloop.grid)},
      pairs_rows,
      Divider(plan.tile_width / kRunPixels),
      Divider(plan.tile_height / (pairs_rows ? 2 : 1)),
  };
  const size_t bytes = max(sizeof(T) * mainloop.source_elements(),
                           staging_bytes(threads, plan.channels / plan.groups, sizeof(T)));
  launch_tiles(kernel_for<T, Source>(plan), gpu, threads, bytes, kernel_params);
}

template <class T>
void launch_for(const Gpu& gpu, const StencilBackwardParams& params) {
  const Plan plan = FmaBackward::plan(request_for(gpu, params));
  const int threads = FmaBackward::threads(plan);
  const int pitch = FmaBackward::region_pitch(plan);
  if constexpr (std::is_same_v<T, float>) {
    if (compiled_architecture(kernel_for<T, TmaBox>(plan)) >= tma::kArchitecture) {
      const auto mainloop = BackwardMainloop<T, TmaBox>::make(
          params, plan, plan.spacing,
          [&](const Accessor& source, const TileGrid& grid, BoxSizes sizes) {
            return TmaBox(source, params.stencil, grid, sizes, pitch);
          });
      if (mainloop.sides[0].source.is_usable() && mainloop.sides[1].source.is_usable()) {
        return launch_mainloop(gpu, mainloop, threads);
      }
    }
  }
  const auto mainloop = BackwardMainloop<T, Box<T>>::make(
      params, plan, plan.spacing,
      [&](const Accessor& source, const TileGrid& grid, BoxSizes sizes) {
        return Box<T>(source, params.stencil, grid, sizes,
                      BoxLayout::padded_planes<T>(sizes, pitch), threads);
      });
  launch_mainloop(gpu, mainloop, threads);
}

}  // namespace

void stencil_backward(const Gpu& gpu, const StencilBackwardParams& params) {
  if (is_half(params.dtype)) return mma_backward(gpu, params);
  dispatch_opmath(params.dtype, [&]<class T>(T) { launch_for<T>(gpu, params); });
}

}  // namespace sceneops::correlation_ops
