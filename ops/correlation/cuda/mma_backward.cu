// The backward stencil in half types, as a banded matrix product (see band.cuh):
//
//   gradient (channels x pixels) += other input (channels x partners) * band of weights
//
// A warp owns four rows of eight pixels in 32 channels. Each window of the other input that it
// loads serves all four rows.

#include "ops/common/cuda/warp.cuh"
#include "ops/correlation/cuda/backward.cuh"
#include "ops/correlation/cuda/band.cuh"

namespace sceneops::correlation_ops {
namespace {

constexpr int kWarpRows = MmaBackward::kWarpRows;
constexpr int kWarpChannels = MmaBackward::kWarpChannels;

template <class T>
struct KernelParams : BackwardMainloop<T, Box<T>> {
  ShiftPlanes<T, kWarpRows> weights[2];
  Box<T> results[2];
  bool gathers_weights;
  int weights_offset;  // In shared memory, after the source.
  // A warp's index is divided by these in turn. Warps with a quotient left only help to copy.
  Divider bands;
  Divider row_sets;
  Divider channel_sets;
};

#if SCENEOPS_HAS_MMA

// All ones in each half of the word whose value is above zero.
template <class T>
__device__ __forceinline__ uint32_t positive_halves(uint32_t pair) {
  using Pair = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;
  return __hgt2_mask(bit_cast<Pair>(pair), bit_cast<Pair>(0U));
}

// The leaky ReLU's derivative, on one value or on the two in a word.
template <class T>
__device__ __forceinline__ T leak(const EpilogueOp<float>& epilogue_op, T value, T output) {
  return static_cast<T>(epilogue_op.leak(static_cast<float>(value), static_cast<float>(output)));
}

template <class T>
__device__ __forceinline__ uint32_t leak(const EpilogueOp<float>& epilogue_op, uint32_t values,
                                         uint32_t outputs) {
  const auto pair = bit_cast<Vector<T, 2>>(values);
  const uint32_t leaked = round_pair<T>(epilogue_op.leak(static_cast<float>(pair[0]), 0),
                                        epilogue_op.leak(static_cast<float>(pair[1]), 0));
  const uint32_t passes = positive_halves<T>(outputs);
  return (values & passes) | (leaked & ~passes);
}

// Copies a shift block's weights to shared memory. Those of input2 lie a shift away from their
// pixels. The copy shifts them by whole runs, to stay aligned, and BandReader shifts them the rest.
template <class T>
__device__ __forceinline__ void load_weights(const KernelParams<T>& params, const Tile& tile,
                                             int side, const ShiftBlock& shifts, T* weights) {
  const ShiftPlanes<T, kWarpRows>& planes = params.weights[side];
  const int row_offset = side == 0 ? 0 : shifts.row_offset;
  const int column_offset = side == 0 ? 0 : shifts.column_offset;
  const LatticeView<T> grad = tile.view<T>(params.grad, row_offset, column_offset);
  const int64_t to_signs =
      tile.view<T>(params.signs, row_offset, column_offset).origin - grad.origin;
  const int64_t first_plane = params.plane_of(side, shifts.u_begin, shifts.v_begin);
  const int64_t plane_rows = params.stencil.horizontal.count * grad.channel_stride;
  const int64_t u_bytes = (side == 0 ? plane_rows : grad.row_stride - plane_rows) * int{sizeof(T)};
  planes.for_each_access(shifts, [&](auto width, int v, int row, int column) {
    const int skew = side == 0 ? 0 : (shifts.first_point + v * params.plan.spacing) & -kRunPixels;
    // The vertical shifts whose weights exist.
    const int partner_row = tile.row + row + shifts.row_offset;
    const int x = tile.column + column_offset + column + skew;
    const bool exists = tile.row + row < tile.height && is_inside(x, tile.width);
    const int begin = max(-partner_row, 0);
    const int count = exists ? max(min(tile.height - partner_row, shifts.u_count) - begin, 0) : 0;

    using Values = Words<T, width.value>;
    const auto load = [&](const T* source, Values(&values)[kMaxShiftRows]) {
      if constexpr (width.value == kRunPixels) {
        if (params.gathers_weights) {
          GatheredRun runs[kMaxShiftRows];
#pragma unroll
          for (int u = 0; u < kMaxShiftRows; ++u, source = advanced(source, u_bytes)) {
            runs[u] = GatheredRun::at(source, is_inside(u - begin, count) ? tile.width - x : 0);
          }
          return zip([](Values& words, GatheredRun run) { words = run.words(); }, values, runs);
        }
      }
#pragma unroll
      for (int u = 0; u < kMaxShiftRows; ++u, source = advanced(source, u_bytes)) {
        values[u] = is_inside(u - begin, count) ? load_words<width.value>(source) : Values{};
      }
    };
    const T* const source = grad.at(first_plane + (side == 0 ? v : -v), row, column + skew);
    Values values[kMaxShiftRows];
    load(source, values);
    if (params.signs.data != nullptr) {
      Values outputs[kMaxShiftRows];
      load(source + to_signs, outputs);
#pragma unroll
      for (int u = 0; u < kMaxShiftRows; ++u) {
        zip([&](auto& value, auto output) { value = leak<T>(params.epilogue_op, value, output); },
            values[u].values, outputs[u].values);
      }
    }
    T* target = weights + planes.offset(v, row, column);
#pragma unroll
    for (int u = 0; u < kMaxShiftRows; ++u) {
      if (u < shifts.u_count) store_words<width.value>(target + planes.step(u, 0), values[u]);
    }
  });
}

// Builds a lane's part of the band from the weights in shared memory.
class BandReader {
 public:
  template <class T>
  __device__ __forceinline__ BandReader(const KernelParams<T>& params, int side,
                                        const ShiftBlock& shifts, int chunk, int row, int column) {
    const int n = threadIdx.x % kWarpSize / 4;
    const int m = threadIdx.x % 4 * 2;
    const int slot[3] = {(m - n) & 7, (m + 1 - n) & 7, kChunkSlots};
    bool exists[3];
#pragma unroll
    for (int k = 0; k < 3; ++k) {
      const int v = params.sides[side].shifts.shift_at(shifts, chunk, slot[k]);
      exists[k] = v >= 0;
      sources_[k] =
          shared_data<uint16_t>() + params.weights_offset +
          params.weights[side].offset(exists[k] ? v - shifts.v_begin : 0, row,
                                      column + n + (side == 0 ? 0 : slot[k] % kRunPixels));
    }
    const auto mask = [](bool low, bool high) {
      return (low ? 0xffffu : 0) | (high ? 0xffff0000u : 0);
    };
    top_mask_ = mask(exists[0] && m >= n, exists[1] && m + 1 >= n);
    bottom_mask_ = mask(exists[0] && m < n, exists[1] && m + 1 < n);
    last_factor_ = mask(exists[2] && m == n, exists[2] && m + 1 == n) & 0x10001U;
  }

  // `step` comes from ShiftPlanes::step. `top` and `bottom` are the b0 and b1 of the mma.
  __device__ __forceinline__ void read(int step, uint32_t& top, uint32_t& bottom) const {
    const uint32_t pair = sources_[0][step] + sources_[1][step] * 0x10000U;
    top = pair & top_mask_;
    bottom = (pair & bottom_mask_) + sources_[2][step] * last_factor_;
  }

 private:
  const uint16_t* sources_[3];
  uint32_t top_mask_;
  uint32_t bottom_mask_;
  uint32_t last_factor_;  // Puts the last slot in the right half of the word, or nowhere.
};

template <class T>
class Warp {
 public:
  static constexpr int kProducts = kWarpChannels / kMmaChannels;
  using Sums = float[kWarpRows][kProducts][4];

  __device__ __forceinline__ Warp(const KernelParams<T>& params, const Tile& tile, Share share)
      : params_(params), share_(share) {
    int index = uniform_warp_index();
    column_ = params.bands.divmod(index) * kBandPixels;
    row_ = params.row_sets.divmod(index) * kWarpRows;
    channel_ = params.channel_sets.divmod(index) * kWarpChannels;
    has_output_ = index == 0 && tile.row + row_ < tile.height &&
                  tile.column + column_ < tile.width &&
                  share.first_channel + channel_ < params.stencil.channels;
  }

  __device__ __forceinline__ void add_shift_block(const ShiftBlock& shifts, Sums& sums) const {
    if (!has_output_) return;
    const auto& side = params_.sides[share_.side];
    const BoxLayout& region = side.source.layout();
    const int matrix = threadIdx.x % kWarpSize / 8;
#pragma unroll 1
    for (int chunk = 0; chunk < params_.plan.chunks && side.shifts.has_chunk(shifts, chunk);
         ++chunk) {
      const BandReader band(params_, share_.side, shifts, chunk, row_, column_);
      const T* windows =
          shared_data<T>() + region.lane_offset(channel_ + matrix % 2 * 8, row_,
                                                column_ + chunk * kChunkSlots + matrix / 2 * 8);
      dispatch_bool(region.is_nchw(), [&](auto is_nchw) {
        with_shift_rows(shifts, [&](int count) {
          add_chunk<!is_nchw.value>(band, windows, region, count, sums);
        });
      });
    }
  }

  __device__ __forceinline__ void write_result(const Sums& sums) const {
    if (!has_output_) return;
    Sums values;
    params_.epilogue_op.divide(sums, values);
    const BoxLayout& layout = params_.results[share_.side].layout();
    T* const result = shared_data<T>() + layout.offset(channel_ + threadIdx.x % kWarpSize / 4, row_,
                                                       column_ + threadIdx.x % 4 * 2);
    dispatch_bool(layout.is_nchw(), [&](auto is_nchw) {
#pragma unroll
      for (int i = 0; i < kWarpRows * kProducts * 2; ++i) {
        const int r = i / 2 / kProducts;
        const float(&product)[4] = values[r][i / 2 % kProducts];
        const auto pair =
            bit_cast<Vector<T, 2>>(round_pair<T>(product[i % 2 * 2], product[i % 2 * 2 + 1]));
        T* target = result + layout.offset(i % (2 * kProducts) * 8, r, 0);
        if constexpr (is_nchw.value) {
          store_vector(target, pair);
        } else {
          target[0] = pair[0];
          target[layout.offset(0, 0, 1)] = pair[1];
        }
      }
    });
  }

 private:
  template <bool kTransposed>
  __device__ __forceinline__ void add_chunk(const BandReader& band, const T* windows,
                                            const BoxLayout& region, int shift_rows,
                                            Sums& sums) const {
#pragma unroll
    for (int row = 0; row < kMaxShiftRows + kWarpRows - 1; ++row) {
      if (row >= shift_rows + kWarpRows - 1) break;
      mma::Fragment window[kProducts];
#pragma unroll
      for (int k = 0; k < kProducts; ++k) {
        window[k] =
            mma::ldmatrix_x4<kTransposed>(windows + region.offset(k * kMmaChannels, row, 0));
      }
#pragma unroll
      for (int r = 0; r < kWarpRows; ++r) {
        const int u = row - r;
        if (!is_inside(u, kMaxShiftRows)) continue;
        uint32_t top = 0;
        uint32_t bottom = 0;
        if (u < shift_rows) band.read(ShiftPlanes<T, kWarpRows>::step(u, r), top, bottom);
#pragma unroll
        for (int k = 0; k < kProducts; ++k) mma::m16n8k16<T>(sums[r][k], window[k], top, bottom);
      }
    }
  }

  const KernelParams<T>& params_;
  Share share_;
  int column_;  // Within the tile.
  int row_;
  int channel_;  // Within the block's share.
  bool has_output_;
};

#endif

template <class T>
__global__ void __launch_bounds__(MmaBackward::kMaxThreads, 1)
    mma_backward_kernel([[maybe_unused]] const KernelParams<T> params) {
#if SCENEOPS_HAS_MMA
  const Tile tile = own_tile(params.grid);
  if (tile.image >= params.grid.images()) return;
  const Share share = params.share_of(tile);
  const Warp<T> warp(params, tile, share);
  typename Warp<T>::Sums sums = {};
  params.for_each_shift_block(
      tile, share,
      [&](const ShiftBlock& shifts) {
        load_weights(params, tile, share.side, shifts, shared_data<T>() + params.weights_offset);
      },
      [&](const ShiftBlock& shifts) { warp.add_shift_block(shifts, sums); });
  if (__syncthreads_or(!params.are_finite(sums)) != 0) {
    const int width = params.plan.tile_width;
    const int points = params.plan.tile_height * width;
#pragma unroll 1
    for (int index = threadIdx.x; index < params.plan.channels * points; index += blockDim.x) {
      params.recompute(tile, share, index / points, index % points / width, index % width);
    }
    return;
  }
  warp.write_result(sums);
  __syncthreads();
  const Box<T>& result = params.results[share.side];
  result.store(shared_data<T>(), result.place(tile), share.first_channel);
#endif
}

template <class T>
void launch_for(const Gpu& gpu, const StencilBackwardParams& params) {
  const Plan plan = MmaBackward::plan(request_for(gpu, params));
  const Stencil& stencil = params.stencil;
  const int threads = MmaBackward::threads(plan);
  const auto make_box = [&](const Accessor& tensor, const TileGrid& grid, BoxSizes sizes,
                            Direction direction = Direction::kLoad) {
    return Box<T>(tensor, stencil, grid, sizes, BoxLayout::like<T>(tensor, stencil, sizes), threads,
                  direction);
  };
  const auto mainloop =
      BackwardMainloop<T, Box<T>>::make(params, plan, /*slot_points=*/1, make_box);
  int width = row_access_width<T>(params.grad, stencil, mainloop.grid);
  if (params.signs.data != nullptr) {
    width = min(width, row_access_width<T>(params.signs, stencil, mainloop.grid));
  }
  const bool gathers = gathers_runs<T>(params.grad, stencil, mainloop.grid);
  if (gathers) width = kRunPixels;
  const auto weights = [&](int side) {
    return ShiftPlanes<T, kWarpRows>(plan, mainloop.sides[side].shifts.block_columns(),
                                     plan.tile_width + side * kRunPixels, width);
  };
  const auto result = [&](int side) {
    return make_box(params.gradients[side], mainloop.grid, tile_sizes(plan), Direction::kStore);
  };
  const KernelParams<T> kernel_params{mainloop,
                                      {weights(0), weights(1)},
                                      {result(0), result(1)},
                                      gathers,
                                      mainloop.source_elements(),
                                      Divider(plan.tile_width / kBandPixels),
                                      Divider(plan.tile_height / kWarpRows),
                                      Divider(plan.channels / kWarpChannels)};
  const int elements = max(
      kernel_params.weights_offset + kernel_params.weights[1].elements(),
      max(kernel_params.results[0].layout().elements, kernel_params.results[1].layout().elements));
  launch_tiles(mma_backward_kernel<T>, gpu, threads, sizeof(T) * elements, kernel_params);
}

}  // namespace

void mma_backward(const Gpu& gpu, const StencilBackwardParams& params) {
  dispatch_half(params.dtype, [&]<class T>(T) { launch_for<T>(gpu, params); });
}

}  // namespace sceneops::correlation_ops
