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
struct Job : BackwardFrame<T, Box<T>> {
  ShiftPlanes<T, kWarpRows> weights[2];
  Box<T> results[2];
  bool gathers_weights;
  int weights_offset;  // In shared memory, after the source.
  // The digits of a warp's index, lowest first. Warps beyond these only help to copy.
  Divider bands;
  Divider row_sets;
  Divider channel_sets;
};

#if SCENEOPS_SM80

// The leaky ReLU's derivative, on one value or on the two in a word.
template <class T>
__device__ __forceinline__ T leak(const Finisher<float>& finisher, T value, T output) {
  return static_cast<T>(finisher.leak(static_cast<float>(value), static_cast<float>(output)));
}

template <class T>
__device__ __forceinline__ uint32_t leak(const Finisher<float>& finisher, uint32_t values,
                                         uint32_t outputs) {
  const auto pair = bit_cast<Vector<T, 2>>(values);
  const uint32_t leaked = narrow_pair<T>(finisher.leak(static_cast<float>(pair[0]), 0),
                                         finisher.leak(static_cast<float>(pair[1]), 0));
  const uint32_t passes = positive_halves<T>(outputs);
  return (values & passes) | (leaked & ~passes);
}

// input2's weights lie a shift away from their pixels. They are copied from the aligned run at or
// before that, and the rest of the shift is made when they are read.
template <class T>
__device__ __forceinline__ void load_weights(const Job<T>& job, const Tile& tile, int side,
                                             const ShiftBlock& shifts, T* weights) {
  const ShiftPlanes<T, kWarpRows>& planes = job.weights[side];
  const int row_offset = side == 0 ? 0 : shifts.row_offset;
  const int column_offset = side == 0 ? 0 : shifts.column_offset;
  const LatticeView<T> grad = tile.view<T>(job.task.grad, row_offset, column_offset);
  const int64_t to_signs =
      tile.view<T>(job.task.signs, row_offset, column_offset).origin - grad.origin;
  const int64_t first_plane = job.plane_of(side, shifts.u_begin, shifts.v_begin);
  const int64_t plane_rows = job.task.stencil.horizontal.count * grad.channel_stride;
  const int64_t u_bytes = (side == 0 ? plane_rows : grad.row_stride - plane_rows) * int{sizeof(T)};
  planes.for_each_access(shifts, [&](auto width, int v, int row, int column) {
    const int skew = side == 0 ? 0 : (shifts.first_point + v * job.plan.spacing) & -kRunPixels;
    // The vertical shifts whose weights exist.
    const int partner_row = tile.row + row + shifts.row_offset;
    const int x = tile.column + column_offset + column + skew;
    const bool exists = tile.row + row < tile.height && is_inside(x, tile.width);
    const int begin = max(-partner_row, 0);
    const int count = exists ? max(min(tile.height - partner_row, shifts.u_count) - begin, 0) : 0;

    using Values = Words<T, width.value>;
    const auto load = [&](const T* source, Values(&values)[kMaxShiftRows]) {
      if constexpr (width.value == kRunPixels) {
        if (job.gathers_weights) {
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
    if (job.task.signs.data != nullptr) {
      Values outputs[kMaxShiftRows];
      load(source + to_signs, outputs);
#pragma unroll
      for (int u = 0; u < kMaxShiftRows; ++u) {
        zip([&](auto& value, auto output) { value = leak<T>(job.finisher, value, output); },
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
  __device__ __forceinline__ BandReader(const Job<T>& job, int side, const ShiftBlock& shifts,
                                        int chunk, int row, int column) {
    const int n = threadIdx.x % kWarpSize / 4;
    const int m = threadIdx.x % 4 * 2;
    const int slot[3] = {(m - n) & 7, (m + 1 - n) & 7, kChunkSlots};
    bool exists[3];
#pragma unroll
    for (int k = 0; k < 3; ++k) {
      const int v = job.sides[side].shifts.shift_at(shifts, chunk, slot[k]);
      exists[k] = v >= 0;
      sources_[k] = workspace<uint16_t>() + job.weights_offset +
                    job.weights[side].offset(exists[k] ? v - shifts.v_begin : 0, row,
                                             column + n + (side == 0 ? 0 : slot[k] % kRunPixels));
    }
    const auto mask = [](bool low, bool high) {
      return (low ? 0xffffu : 0) | (high ? 0xffff0000u : 0);
    };
    top_mask_ = mask(exists[0] && m >= n, exists[1] && m + 1 >= n);
    bottom_mask_ = mask(exists[0] && m < n, exists[1] && m + 1 < n);
    last_factor_ = mask(exists[2] && m == n, exists[2] && m + 1 == n) & 0x10001U;
  }

  // `step` leads to a vertical shift and one of the warp's rows.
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

  __device__ __forceinline__ Warp(const Job<T>& job, const Tile& tile, Share share)
      : job_(job), share_(share) {
    int index = uniform_warp_index();
    column_ = job.bands.divmod(index) * kBandPixels;
    row_ = job.row_sets.divmod(index) * kWarpRows;
    channel_ = job.channel_sets.divmod(index) * kWarpChannels;
    has_output_ = index == 0 && tile.row + row_ < tile.height &&
                  tile.column + column_ < tile.width &&
                  share.first_channel + channel_ < job.task.stencil.channels;
  }

  __device__ __forceinline__ void add_shift_block(const ShiftBlock& shifts, Sums& sums) const {
    if (!has_output_) return;
    const auto& side = job_.sides[share_.side];
    const BoxLayout& region = side.source.layout();
    const int matrix = threadIdx.x % kWarpSize / 8;
#pragma unroll 1
    for (int chunk = 0; chunk < job_.plan.chunks && side.shifts.has_chunk(shifts, chunk); ++chunk) {
      const BandReader band(job_, share_.side, shifts, chunk, row_, column_);
      const T* windows =
          workspace<T>() + region.lane_offset(channel_ + matrix % 2 * 8, row_,
                                              column_ + chunk * kChunkSlots + matrix / 2 * 8);
      dispatch_bool(region.is_planar(), [&](auto is_planar) {
        with_shift_rows(shifts, [&](int count) {
          add_chunk<!is_planar.value>(band, windows, region, count, sums);
        });
      });
    }
  }

  __device__ __forceinline__ void write_result(const Sums& sums) const {
    if (!has_output_) return;
    Sums values;
    job_.finisher.divide(sums, values);
    const BoxLayout& layout = job_.results[share_.side].layout();
    T* const result = workspace<T>() + layout.offset(channel_ + threadIdx.x % kWarpSize / 4, row_,
                                                     column_ + threadIdx.x % 4 * 2);
    dispatch_bool(layout.is_planar(), [&](auto is_planar) {
#pragma unroll
      for (int i = 0; i < kWarpRows * kProducts * 2; ++i) {
        const int r = i / 2 / kProducts;
        const float(&product)[4] = values[r][i / 2 % kProducts];
        const auto pair =
            bit_cast<Vector<T, 2>>(narrow_pair<T>(product[i % 2 * 2], product[i % 2 * 2 + 1]));
        T* target = result + layout.offset(i % (2 * kProducts) * 8, r, 0);
        if constexpr (is_planar.value) {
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
      Matrices window[kProducts];
#pragma unroll
      for (int k = 0; k < kProducts; ++k) {
        window[k] = load_matrices<kTransposed>(windows + region.offset(k * kMmaChannels, row, 0));
      }
#pragma unroll
      for (int r = 0; r < kWarpRows; ++r) {
        const int u = row - r;
        if (!is_inside(u, kMaxShiftRows)) continue;
        uint32_t top = 0;
        uint32_t bottom = 0;
        if (u < shift_rows) band.read(ShiftPlanes<T, kWarpRows>::step(u, r), top, bottom);
#pragma unroll
        for (int k = 0; k < kProducts; ++k) multiply_add<T>(sums[r][k], window[k], top, bottom);
      }
    }
  }

  const Job<T>& job_;
  Share share_;
  int column_;  // Within the tile.
  int row_;
  int channel_;  // Within the block's share.
  bool has_output_;
};

#endif

template <class T>
__global__ void __launch_bounds__(MmaBackward::kMaxThreads, 1)
    mma_backward([[maybe_unused]] const Job<T> job) {
#if SCENEOPS_SM80
  const Tile tile = own_tile(job.grid);
  if (tile.image >= job.grid.images()) return;
  const Share share = job.share_of(tile);
  const Warp<T> warp(job, tile, share);
  typename Warp<T>::Sums sums = {};
  job.for_each_shift_block(
      tile, share,
      [&](const ShiftBlock& shifts) {
        load_weights(job, tile, share.side, shifts, workspace<T>() + job.weights_offset);
      },
      [&](const ShiftBlock& shifts) { warp.add_shift_block(shifts, sums); });
  if (__syncthreads_or(!job.are_finite(sums)) != 0) {
    const int width = job.plan.tile_width;
    const int points = job.plan.tile_height * width;
#pragma unroll 1
    for (int index = threadIdx.x; index < job.plan.channels * points; index += blockDim.x) {
      job.redo(tile, share, index / points, index % points / width, index % width);
    }
    return;
  }
  warp.write_result(sums);
  __syncthreads();
  const Box<T>& result = job.results[share.side];
  result.store(workspace<T>(), result.place(tile), share.first_channel);
#endif
}

template <class T>
cudaError_t launch_for(const StencilBackward& task, const Plan& plan, const Gpu& gpu) {
  const Stencil& stencil = task.stencil;
  const int threads = MmaBackward::threads(plan);
  const auto make_box = [&](const Accessor& maps, const TileGrid& grid, BoxSizes sizes,
                            Direction direction = Direction::kLoad) {
    return Box<T>(maps, stencil, grid, sizes, BoxLayout::like<T>(maps, stencil, sizes), threads,
                  direction);
  };
  const auto frame = BackwardFrame<T, Box<T>>::make(task, plan, /*slot_points=*/1, make_box);
  int width = row_access_width<T>(task.grad, stencil, frame.grid);
  if (task.signs.data != nullptr) {
    width = min(width, row_access_width<T>(task.signs, stencil, frame.grid));
  }
  const bool gathers = gathers_runs<T>(task.grad, stencil, frame.grid);
  if (gathers) width = kRunPixels;
  const auto weights = [&](int side) {
    return ShiftPlanes<T, kWarpRows>(plan, frame.sides[side].shifts.block_columns(),
                                     plan.tile_width + side * kRunPixels, width);
  };
  const auto result = [&](int side) {
    return make_box(task.gradients[side], frame.grid, tile_sizes(plan), Direction::kStore);
  };
  const Job<T> job{frame,
                   {weights(0), weights(1)},
                   {result(0), result(1)},
                   gathers,
                   frame.source_elements(),
                   Divider(plan.tile_width / kBandPixels),
                   Divider(plan.tile_height / kWarpRows),
                   Divider(plan.channels / kWarpChannels)};
  const int elements = max(job.weights_offset + job.weights[1].elements(),
                           max(job.results[0].layout().elements, job.results[1].layout().elements));
  return launch_tiles(mma_backward<T>, gpu, threads, sizeof(T) * elements, job);
}

}  // namespace

cudaError_t launch_mma_backward(const StencilBackward& task, const Plan& plan, const Gpu& gpu) {
  return dispatch_half(task.dtype, [&]<class T>(T) { return launch_for<T>(task, plan, gpu); });
}

}  // namespace sceneops::correlation_ops
