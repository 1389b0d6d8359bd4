// The forward stencil in float32 and float64, by fused multiply-adds (FMA).
//
// A thread sums four pixels times a chunk of nine shifts in registers. Shared-memory bandwidth
// would limit that loop, so a pair of lanes takes two neighbouring rows, the lower with a vertical
// shift one less than the upper's. Both then read the same addresses of input2, which takes half
// the cycles. The lower row's thread for the first shift wraps around to the last.

#include "ops/correlation/cuda/forward.cuh"

namespace sceneops::correlation_ops {
namespace {

enum class StoreMode : uint8_t { kRuns, kScalar, kStaged };

template <class T, class Source>
struct KernelParams {
  ChannelPipeline<T, Source> pipeline;
  TileGrid grid;
  ShiftGrid shifts;
  EpilogueOp<T> epilogue_op;
  Accessor output;
  int patch_width;
  StoreMode store_mode;
  // threadIdx.x / 2 is divided by these in turn. The last quotient is the thread's group.
  Divider runs;
  Divider row_pairs;
  Divider chunks;
  Divider shift_rows;
  int groups;
  int group_threads;
};

template <class T>
using Sums = T[kSlots][kRunPixels];

template <class T, class Source, int kSpacing>
class Thread {
 public:
  __device__ __forceinline__ Thread(const KernelParams<T, Source>& params, const Tile& tile,
                                    const ShiftBlock& shifts)
      : params_(params), tile_(tile), shifts_(shifts) {
    const int index = opaque(threadIdx.x);
    const bool is_lower = (index & 1) != 0;
    group_ = index >> 1;
    column_ = params.runs.divmod(group_) * kRunPixels;
    row_ = params.row_pairs.divmod(group_) * 2 + is_lower;
    chunk_ = params.chunks.divmod(group_);
    u_ = params.shift_rows.divmod(group_);
    if (is_lower) u_ = (u_ == 0 ? params.shift_rows.divisor() : u_) - 1;
  }

  // Groups take the bundles of channels in turn. Channels past the last are zero.
  __device__ __forceinline__ void accumulate(Sums<T>& sums) const {
    const auto& pipeline = params_.pipeline;
    const BoxLayout& tile = pipeline.first.layout();
    const BoxLayout& region = pipeline.second.layout();
    const int first_channel = group_ * kBundleChannels;
    const int channel_step = params_.groups * kBundleChannels;
    const bool has_work = has_output() && has_partner_row();
    const int own_offset = tile.offset(first_channel, row_, column_);
    const int window_offset =
        pipeline.second_offset() + region.offset(first_channel, row_ + u_, window_column());
    pipeline.run(tile_, shifts_, [&](int buffer, int count) {
      const T* own = shared_data<T>() + buffer + own_offset;
      const T* window = shared_data<T>() + buffer + window_offset;
#pragma unroll 1
      for (int left = has_work ? count - first_channel : 0; left > 0; left -= channel_step) {
#pragma unroll
        for (int channel = 0; channel < kBundleChannels; ++channel) {
          multiply(own + channel * tile.channel_stride, window + channel * region.channel_stride,
                   sums);
        }
        own += channel_step * tile.channel_stride;
        window += channel_step * region.channel_stride;
      }
    });
  }

  __device__ __forceinline__ void store(const Sums<T>& sums) const {
    if (params_.groups > 1) return add_groups_and_store(sums);
    if (params_.store_mode == StoreMode::kStaged) return store_staged(sums);
    finish(sums, 0);
  }

 private:
  using Run = Vector<T, kRunPixels>;

  __device__ __forceinline__ static void multiply(const T* own, const T* partners, Sums<T>& sums) {
    Run window[1 + kChunkSlots * kSpacing / kRunPixels];
    load_vectors(partners, window);
    const Run run = load_vector<kRunPixels>(own);
#pragma unroll
    for (int x = 0; x < kRunPixels; ++x) {
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        const int point = x + slot * kSpacing;
        sums[slot][x] = fma(run[x], window[point / kRunPixels][point % kRunPixels], sums[slot][x]);
      }
    }
  }

  __device__ __forceinline__ int window_column() const {
    return column_ + chunk_ * kChunkSlots * kSpacing;
  }

  __device__ __forceinline__ bool has_output() const {
    return tile_.row + row_ < tile_.height && tile_.column + column_ < tile_.width &&
           u_ < shifts_.u_count;
  }

  __device__ __forceinline__ bool has_partner_row() const {
    return is_inside(tile_.row + row_ + shifts_.row_offset + u_, tile_.height);
  }

  // A sum's position in the vector that its group writes to shared memory. Vectors sit in aligned
  // registers, so this also picks the sum's register bank. It must differ from the bank of the
  // window value that is added to it, or the FMA stalls.
  __device__ __forceinline__ static int exchange_lane(int slot, int x) {
    return x ^ (slot * kSpacing + 1) % 2;
  }

  // Each group has summed its own channels. The sums are added through shared memory, in a fixed
  // order.
  __device__ __forceinline__ void add_groups_and_store(const Sums<T>& sums) const {
    Run* const partial = shared_data<Run>() + threadIdx.x;
    __syncthreads();
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      Run run;
#pragma unroll
      for (int x = 0; x < kRunPixels; ++x) run[exchange_lane(slot, x)] = sums[slot][x];
      partial[slot * blockDim.x] = run;
    }
    __syncthreads();
#pragma unroll 1
    for (int slot = group_; slot < kSlots; slot += params_.groups) {
      const Run* term = partial + slot * blockDim.x - group_ * params_.group_threads;
      Run sum{};
#pragma unroll 4
      for (int group = 0; group < params_.groups; ++group, term += params_.group_threads) {
        const Run run = *term;
        zip([](T& total, T value) { total += value; }, sum.values, run.values);
      }
      T total[1][kRunPixels];
#pragma unroll
      for (int x = 0; x < kRunPixels; ++x)
        total[0][x] = exchange_lane(slot, 0) == 0 ? sum[x] : sum[x ^ 1];
      finish(total, slot);
    }
  }

  __device__ __forceinline__ void store_staged(const Sums<T>& sums) const {
    Sums<T> values;
    final_values(sums, 0, values);
    const SlotRange slots = own_slots();
    const int pixels = has_output() ? tile_.width - tile_.column - column_ : 0;
    store_through_shared(values, place_among_row_pairs(), {address(slots, 0), pixels, slots.mask()},
                         tile_.view<T>(params_.output));
  }

  __device__ __forceinline__ static Run run_of(const T (&values)[kRunPixels]) {
    return {values[0], values[1], values[2], values[3]};
  }

  __device__ __forceinline__ SlotRange own_slots() const {
    return params_.shifts.template slots<kSpacing>(shifts_, chunk_);
  }

  __device__ __forceinline__ T* address(const SlotRange& slots, int slot) const {
    const int64_t plane =
        int64_t{shifts_.u_begin + u_} * params_.patch_width + (slots.first_shift + slot);
    return tile_.view<T>(params_.output).at(plane, row_, column_);
  }

  __device__ __forceinline__ int64_t plane_bytes() const {
    return params_.output.channel_stride * int{sizeof(T)};
  }

  template <int kCount>
  __device__ __forceinline__ void final_values(const T (&sums)[kCount][kRunPixels], int first_slot,
                                               T (&values)[kCount][kRunPixels]) const {
    params_.epilogue_op.divide(sums, values);
    params_.epilogue_op.activate(values);

    // Masked last, because an infinite feature times the zero padding is NaN.
    const int partner =
        tile_.column + shifts_.column_offset + window_column() + first_slot * kSpacing;
    const int width = has_partner_row() ? tile_.width : 0;
    if (partner < 0 || partner + (kCount - 1) * kSpacing + kRunPixels > width) {
#pragma unroll
      for (int i = 0; i < kCount * kRunPixels; ++i) {
        const int x = i % kRunPixels;
        if (!is_inside(partner + i / kRunPixels * kSpacing + x, width))
          values[i / kRunPixels][x] = 0;
      }
    }
  }

  // Writes consecutive slots.
  template <int kCount>
  __device__ __forceinline__ void finish(const T (&sums)[kCount][kRunPixels],
                                         int first_slot) const {
    if (!has_output()) return;
    T values[kCount][kRunPixels];
    final_values(sums, first_slot, values);
    const SlotRange slots = own_slots();
    T* target = address(slots, first_slot);
    if (params_.store_mode == StoreMode::kRuns) {
      dispatch_bool(slots.has_all(), [&](auto has_all) {
#pragma unroll
        for (int i = 0; i < kCount; ++i, target = advanced(target, plane_bytes())) {
          if (has_all.value || slots.has(first_slot + i)) {
            store_vector(target, run_of(values[i]));
          }
        }
      });
    } else {
      const int pixels = tile_.width - tile_.column - column_;
#pragma unroll
      for (int i = 0; i < kCount; ++i, target = advanced(target, plane_bytes())) {
#pragma unroll
        for (int x = 0; x < kRunPixels; ++x) {
          if (slots.has(first_slot + i) && x < pixels) target[x * tile_.step_x] = values[i][x];
        }
      }
    }
  }

  const KernelParams<T, Source>& params_;
  const Tile& tile_;
  const ShiftBlock& shifts_;
  int group_;
  int column_;  // Within the tile.
  int row_;
  int chunk_;  // Within the shift block.
  int u_;
};

template <class T>
constexpr int kMaxThreads = FmaForward::max_threads(sizeof(T));

template <class T, class Source, int kSpacing>
__global__ void __launch_bounds__(kMaxThreads<T>, 1)
    fma_forward_kernel(const SCENEOPS_GRID_CONSTANT KernelParams<T, Source> params) {
  const Tile tile = own_tile(params.grid);
  if (tile.image >= params.grid.images()) return;
  const ShiftBlock shifts = params.shifts.block(tile.part);
  Sums<T> sums = {};
  // Built twice, so that its indices hold no registers during the loop.
  Thread<T, Source, kSpacing>(params, tile, shifts).accumulate(sums);
  Thread<T, Source, kSpacing>(params, tile, shifts).store(sums);
}

template <class T, class Source>
auto kernel_for(const Plan& plan) {
  return plan.spacing == 1 ? fma_forward_kernel<T, Source, 1> : fma_forward_kernel<T, Source, 2>;
}

template <class T>
void launch_for(const Gpu& gpu, const StencilForwardParams& params) {
  const Plan plan = FmaForward::plan(request_for(gpu, params));
  const Stencil& stencil = params.stencil;
  const ShiftGrid shifts(stencil, plan, plan.spacing);
  const TileGrid grid(stencil, plan, shifts.blocks());
  const int threads = FmaForward::threads(plan);
  // Groups add their sums through the same memory, and need no more of it.
  const size_t exchange_bytes = staging_bytes(threads, kSlots, sizeof(T));
  const bool can_stage = kBarrierBytes + exchange_bytes <= static_cast<size_t>(gpu.shared_bytes);
  const StoreMode store_mode = moves_runs<T>(params.output, stencil, grid) ? StoreMode::kRuns
                               : can_stage                                 ? StoreMode::kStaged
                                                                           : StoreMode::kScalar;
  const bool exchanges = plan.groups > 1 || store_mode == StoreMode::kStaged;
  const auto launch_with = [&]<class Source>(const Source& first, const Source& second) {
    const KernelParams<T, Source> kernel_params{
        .pipeline = {first, second, plan.stages, stencil.channels},
        .grid = grid,
        .shifts = shifts,
        .epilogue_op = EpilogueOp<T>(params.epilogue),
        .output = params.output,
        .patch_width = stencil.horizontal.count,
        .store_mode = store_mode,
        .runs = Divider(plan.tile_width / kRunPixels),
        .row_pairs = Divider(plan.tile_height / 2),
        .chunks = Divider(plan.chunks),
        .shift_rows = Divider(plan.shift_rows),
        .groups = plan.groups,
        .group_threads = threads / plan.groups,
    };
    launch_tiles(kernel_for<T, Source>(plan), gpu, threads,
                 max(kernel_params.pipeline.shared_bytes(), exchanges ? exchange_bytes : 0),
                 kernel_params);
  };

  const BoxSizes tile = tile_sizes(plan);
  const BoxSizes region = region_sizes(plan, plan.spacing);
  const int tile_pitch = FmaForward::tile_pitch(plan);
  const int region_pitch = FmaForward::region_pitch(plan);
  if constexpr (std::is_same_v<T, float>) {
    if (compiled_architecture(kernel_for<T, TmaBox>(plan)) >= tma::kArchitecture) {
      const TmaBox first(params.input1, stencil, grid, tile, tile_pitch);
      const TmaBox second(params.input2, stencil, grid, region, region_pitch);
      if (first.is_usable() && second.is_usable()) return launch_with(first, second);
    }
  }
  const auto box = [&](const Accessor& input, BoxSizes sizes, int pitch) {
    return Box<T>(input, stencil, grid, sizes, BoxLayout::padded_planes<T>(sizes, pitch), threads);
  };
  launch_with(box(params.input1, tile, tile_pitch), box(params.input2, region, region_pitch));
}

}  // namespace

void stencil_forward(const Gpu& gpu, const StencilForwardParams& params) {
  if (is_half(params.dtype)) return mma_forward(gpu, params);
  dispatch_opmath(params.dtype, [&]<class T>(T) { launch_for<T>(gpu, params); });
}

}  // namespace sceneops::correlation_ops
