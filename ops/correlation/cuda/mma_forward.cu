// The forward stencil in half types, as a banded matrix product (see band.cuh).
//
// A warp owns two rows of eight pixels, a chunk of horizontal shifts and up to nine vertical ones.
// Each window of input2 that it loads serves both rows. The band then goes through shared memory,
// so that the block writes whole rows of the output.

#include "ops/common/cuda/warp.cuh"
#include "ops/correlation/cuda/band.cuh"
#include "ops/correlation/cuda/forward.cuh"

namespace sceneops::correlation_ops {
namespace {

constexpr int kWarpRows = MmaForward::kWarpRows;

template <class T>
struct KernelParams {
  TileGrid grid;
  ShiftGrid shifts;
  ChannelPipeline<T, Box<T>> pipeline;
  ShiftPlanes<T, kWarpRows> planes;
  EpilogueOp<float> epilogue_op;
  Accessor output;
  int patch_width;
  // A warp's index is divided by these in turn. Warps with a quotient left only help to copy.
  Divider bands;
  Divider row_pairs;
  Divider chunks;
};

#if SCENEOPS_HAS_MMA

template <class T>
class Warp {
 public:
  using Sums = float[kWarpRows][kMaxShiftRows][4];

  __device__ __forceinline__ Warp(const KernelParams<T>& params, const Tile& tile,
                                  const ShiftBlock& shifts)
      : params_(params), tile_(tile), shifts_(shifts) {
    int index = uniform_warp_index();
    column_ = params.bands.divmod(index) * kBandPixels;
    row_ = params.row_pairs.divmod(index) * kWarpRows;
    chunk_ = params.chunks.divmod(index);
    has_output_ = index == 0 && tile.row + row_ < tile.height && tile.column + column_ < tile.width;
  }

  __device__ __forceinline__ void accumulate(Sums& sums) const {
    const auto& pipeline = params_.pipeline;
    const BoxLayout& tile = pipeline.first.layout();
    const BoxLayout& region = pipeline.second.layout();
    const int matrix = threadIdx.x % kWarpSize / 8;
    const T* const own =
        shared_data<T>() + tile.lane_offset(matrix % 2 * 8, row_ + matrix / 2, column_);
    const T* const windows =
        shared_data<T>() + pipeline.second_offset() +
        region.lane_offset(matrix / 2 * 8, row_, window_column() + matrix % 2 * 8);
    pipeline.run(tile_, shifts_, [&](int buffer, int count) {
      if (!has_output_) return;
      dispatch_bool(region.is_nchw(), [&](auto region_is_nchw) {
        with_shift_rows(shifts_, [&](int rows) {
#pragma unroll 1
          for (int channel = 0; channel < count; channel += kMmaChannels) {
            const T* source = own + (buffer + tile.offset(channel, 0, 0));
            const mma::Fragment pixels =
                tile.is_nchw() ? mma::ldmatrix_x4<true>(source) : mma::ldmatrix_x4<false>(source);
#pragma unroll
            for (int r = 0; r <= kMaxShiftRows; ++r) {
              if (r > rows) break;
              const mma::Fragment window = mma::ldmatrix_x4<region_is_nchw.value>(
                  windows + (buffer + region.offset(channel, r, 0)));
              if (r < kMaxShiftRows) {
                mma::m16n8k16<T>(sums[0][r], window, pixels.pairs[0], pixels.pairs[1]);
              }
              if (r > 0) mma::m16n8k16<T>(sums[1][r - 1], window, pixels.pairs[2], pixels.pairs[3]);
            }
          }
        });
      });
    });
  }

  __device__ __forceinline__ void extract_band(const Sums& sums, T* planes) const {
    if (!has_output_) return;
    Sums values;
    params_.epilogue_op.divide(sums, values);
    params_.epilogue_op.activate(values);

    bool is_wanted[4];
    uint32_t partner_masks[4];
    T* targets[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int m = threadIdx.x % kWarpSize / 4 + i / 2 * 8;
      const int n = threadIdx.x % 4 * 2 + i % 2;
      const int v = params_.shifts.shift_at(shifts_, chunk_, m - n);
      is_wanted[i] = v >= 0;
      partner_masks[i] = opaque(
          is_inside(tile_.column + shifts_.column_offset + window_column() + m, tile_.width) ? -1
                                                                                             : 0);
      targets[i] = planes + params_.planes.offset(v - shifts_.v_begin, row_, column_ + n);
    }
    with_shift_rows(shifts_, [&](int rows) {
#pragma unroll
      for (int u = 0; u < kMaxShiftRows; ++u) {
        if (u >= rows) break;
#pragma unroll
        for (int k = 0; k < kWarpRows * 2; ++k) {
          const int r = k / 2;
          const int i = k % 2 * 2;
          const int offset = params_.planes.step(u, r);
          // Masked last, because an infinite feature times the zero padding is NaN.
          const uint32_t pair =
              round_pair<T>(values[r][u][i], values[r][u][i + 1]) & partner_masks[i];
          if (is_wanted[i]) targets[i][offset] = bit_cast<T>(static_cast<uint16_t>(pair));
          if (is_wanted[i + 1])
            targets[i + 1][offset] = bit_cast<T>(static_cast<uint16_t>(pair >> 16));
        }
      }
    });
  }

 private:
  __device__ __forceinline__ int window_column() const {
    return column_ + chunk_ * kChunkSlots;
  }

  const KernelParams<T>& params_;
  const Tile& tile_;
  const ShiftBlock& shifts_;
  int column_;  // Within the tile.
  int row_;
  int chunk_;
  bool has_output_;
};

template <class T>
__device__ __forceinline__ void write_planes(const KernelParams<T>& params, const Tile& tile,
                                             const ShiftBlock& shifts, const T* planes) {
  const LatticeView<T> output = tile.view<T>(params.output);
  const int64_t first_plane = int64_t{shifts.u_begin} * params.patch_width + shifts.v_begin;
  const int64_t u_bytes = params.patch_width * output.channel_stride * int{sizeof(T)};
  params.planes.for_each_access(shifts, [&](auto width, int v, int row, int column) {
    if (tile.row + row >= tile.height || tile.column + column >= tile.width) return;
    const T* source = planes + params.planes.offset(v, row, column);
    T* target = output.at(first_plane + v, row, column);
    const int partner_row = tile.row + row + shifts.row_offset;
    with_shift_rows(shifts, [&](int rows) {
    // Unrolled in full: nvcc 13.0 drops the remainder of a loop like this if it is unrolled by
    // three.
#pragma unroll
      for (int u = 0; u < kMaxShiftRows; ++u, target = advanced(target, u_bytes)) {
        if (u >= rows) break;
        const auto words = load_words<width.value>(source + params.planes.step(u, 0));
        store_words<width.value>(
            target, is_inside(partner_row + u, tile.height) ? words : decltype(words){});
      }
    });
  });
}

#endif

template <class T>
__global__ void __launch_bounds__(MmaForward::kMaxThreads, 1)
    mma_forward_kernel([[maybe_unused]] const KernelParams<T> params) {
#if SCENEOPS_HAS_MMA
  const Tile tile = own_tile(params.grid);
  if (tile.image >= params.grid.images()) return;
  const ShiftBlock shifts = params.shifts.block(tile.part);
  const Warp<T> warp(params, tile, shifts);
  typename Warp<T>::Sums sums = {};
  warp.accumulate(sums);
  __syncthreads();
  warp.extract_band(sums, shared_data<T>());
  __syncthreads();
  write_planes(params, tile, shifts, shared_data<T>());
#endif
}

template <class T>
void launch_for(const Gpu& gpu, const StencilForwardParams& params) {
  const Plan plan = MmaForward::plan(request_for(gpu, params));
  const Stencil& stencil = params.stencil;
  const ShiftGrid shifts(stencil, plan, /*slot_points=*/1);
  const TileGrid grid(stencil, plan, shifts.blocks());
  const int threads = MmaForward::threads(plan);
  const auto box = [&](const Accessor& input, BoxSizes sizes) {
    return Box<T>(input, stencil, grid, sizes, BoxLayout::like<T>(input, stencil, sizes), threads);
  };
  const KernelParams<T> kernel_params{
      .grid = grid,
      .shifts = shifts,
      .pipeline = {box(params.input1, tile_sizes(plan)),
                   box(params.input2, region_sizes(plan, /*slot_points=*/1)), plan.stages,
                   stencil.channels},
      .planes = {plan, shifts.block_columns(), plan.tile_width,
                 row_access_width<T>(params.output, stencil, grid)},
      .epilogue_op = EpilogueOp<float>(params.epilogue),
      .output = params.output,
      .patch_width = stencil.horizontal.count,
      .bands = Divider(plan.tile_width / kBandPixels),
      .row_pairs = Divider(plan.tile_height / kWarpRows),
      .chunks = Divider(plan.chunks),
  };
  launch_tiles(
      mma_forward_kernel<T>, gpu, threads,
      max(kernel_params.pipeline.shared_bytes(), sizeof(T) * kernel_params.planes.elements()),
      kernel_params);
}

}  // namespace

bool has_mma_kernels(const Gpu& /*gpu*/) {
  return compiled_architecture(mma_forward_kernel<__half>) >= mma::kArchitecture;
}

void mma_forward(const Gpu& gpu, const StencilForwardParams& params) {
  dispatch_half(params.dtype, [&]<class T>(T) { launch_for<T>(gpu, params); });
}

}  // namespace sceneops::correlation_ops
