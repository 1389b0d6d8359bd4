// The backward stencil in half types, as a banded matrix product (see band.cuh):
//
//   gradient (channels x pixels) += other input (channels x partners) * band of weights
//
// A warp owns four rows of eight pixels in 32 channels. Each window of the other input that it
// loads serves all four rows.

#include "ops/correlation/cuda/backward.cuh"
#include "ops/correlation/cuda/band.cuh"

namespace sceneops::correlation_ops {
namespace {

constexpr int kWarpRows = 4;
constexpr int kWarpChannels = 32;

template <class T>
struct Job : BackwardFrame<T> {
  ShiftPlanes<T> weights[2];
  Box<T> results[2];
  int weights_offset;  // In shared memory, after the source.
  // The digits of a warp's index, lowest first. Warps beyond these only help to copy.
  Divider bands;
  Divider row_sets;
  Divider channel_sets;
};

#if SCENEOPS_SM80

// input2's weights lie a shift away from their pixels. They are copied from the aligned run at or
// before that, and the rest of the shift is made when they are read.
template <class T>
__device__ __forceinline__ void load_weights(const Job<T>& job, const Tile& tile, int side,
                                             const ShiftBlock& shifts, T* weights) {
  const ShiftPlanes<T>& planes = job.weights[side];
  const Maps grad = tile.view<T>(job.task.grad);
  const Maps signs = tile.view<T>(job.task.signs);
  const int64_t plane_rows = job.task.stencil.horizontal.count * grad.channel_stride;
  const int64_t u_stride = side == 0 ? plane_rows : grad.row_stride - plane_rows;
  planes.for_each_access(shifts, [&](auto width, int v, int row, int column) {
    const int point = shifts.first_point + v * job.plan.spacing;
    const int own_row = tile.row + row;
    const int partner_row = own_row + shifts.row_offset;
    const int x =
        tile.column + column + (side == 0 ? 0 : shifts.column_offset + (point & -kRunPixels));
    const unsigned height = own_row < tile.height && is_inside(x, tile.width) ? tile.height : 0;
    const int64_t plane = job.plane_of(side, shifts.u_begin, shifts.v_begin + v);

    using Values = Pack<T, width.value>;
    const auto load = [&](const Maps& maps, Values(&values)[kMaxShiftRows]) {
      const T* source = maps.at<T>(0, plane, side == 0 ? own_row : partner_row, x);
#pragma unroll
      for (int u = 0; u < kMaxShiftRows; ++u, source += u_stride) {
        const bool exists = u < shifts.u_count && partner_row + u + 0u < height;
        values[u] = exists ? load_pack<width.value>(source) : Values{};
      }
    };
    Values values[kMaxShiftRows];
    load(grad, values);
    if (job.task.signs.data != nullptr) {
      Values outputs[kMaxShiftRows];
      load(signs, outputs);
#pragma unroll
      for (int i = 0; i < kMaxShiftRows * width.value; ++i) {
        T& value = values[i / width.value][i % width.value];
        value = static_cast<T>(
            job.finisher.leak(static_cast<float>(value),
                              static_cast<float>(outputs[i / width.value][i % width.value])));
      }
    }
    T* target = weights + planes.offset(0, v, row, column);
#pragma unroll
    for (int u = 0; u < kMaxShiftRows; ++u, target += planes.offset(1, 0, 0, 0)) {
      if (u < shifts.u_count) store_pack(target, values[u]);
    }
  });
}

// Builds a lane's part of the band from the weights in shared memory.
class BandReader {
 public:
  template <class T>
  __device__ __forceinline__ BandReader(const Job<T>& job, int side, const ShiftBlock& shifts,
                                        int chunk) {
    const int n = threadIdx.x % kWarpSize / 4;
    const int m = threadIdx.x % 4 * 2;
    const int slot[3] = {(m - n) & 7, (m + 1 - n) & 7, kChunkSlots};
    bool exists[3];
#pragma unroll
    for (int k = 0; k < 3; ++k) {
      const int v = job.sides[side].shifts.shift_at(shifts, chunk, slot[k]);
      exists[k] = v >= 0;
      offsets_[k] = job.weights[side].offset(0, exists[k] ? v - shifts.v_begin : 0, 0,
                                             n + (side == 0 ? 0 : slot[k] % kRunPixels));
    }
    const auto mask = [](bool low, bool high) {
      return (low ? 0xffffu : 0) | (high ? 0xffff0000u : 0);
    };
    top_mask_ = mask(exists[0] && m >= n, exists[1] && m + 1 >= n);
    bottom_mask_ = mask(exists[0] && m < n, exists[1] && m + 1 < n);
    last_mask_ = mask(exists[2] && m == n, exists[2] && m + 1 == n);
  }

  __device__ __forceinline__ void read(const void* row, uint32_t& top, uint32_t& bottom) const {
    const auto* bits = static_cast<const uint16_t*>(row);
    const uint32_t pair = bits[offsets_[0]] | uint32_t{bits[offsets_[1]]} << 16;
    top = pair & top_mask_;
    bottom = (pair & bottom_mask_) | (bits[offsets_[2]] * 0x10001u & last_mask_);
  }

 private:
  int offsets_[3];
  uint32_t top_mask_;
  uint32_t bottom_mask_;
  uint32_t last_mask_;
};

template <class T>
class Warp {
 public:
  static constexpr int kProducts = kWarpChannels / kMmaChannels;
  using Sums = float[kWarpRows][kProducts][4];

  __device__ __forceinline__ Warp(const Job<T>& job, const Tile& tile, Share share)
      : job_(job), share_(share) {
    int index = threadIdx.x / kWarpSize;
    column_ = job.bands.take_digit(index) * kBandPixels;
    row_ = job.row_sets.take_digit(index) * kWarpRows;
    channel_ = job.channel_sets.take_digit(index) * kWarpChannels;
    has_output_ = index == 0 && tile.row + row_ < tile.height &&
                  tile.column + column_ < tile.width &&
                  share.first_channel + channel_ < job.task.stencil.channels;
  }

  __device__ __forceinline__ void add_shift_block(const ShiftBlock& shifts, const T* source,
                                                  const T* weights, Sums& sums) const {
    if (!has_output_) return;
    const Side<T>& side = job_.sides[share_.side];
    const ShiftPlanes<T>& planes = job_.weights[share_.side];
    const int matrix = threadIdx.x % kWarpSize / 8;
#pragma unroll 1
    for (int chunk = 0; chunk < job_.plan.chunks && side.shifts.has_chunk(shifts, chunk); ++chunk) {
      const BandReader band(job_, share_.side, shifts, chunk);
      const T* windows = source + matrix_row_offset(side.source, channel_ + matrix % 2 * 8, row_,
                                                    column_ + chunk * kChunkSlots + matrix / 2 * 8);
      with_constant(side.source.is_planar(), [&](auto is_planar) {
#pragma unroll 2
        for (int row = 0; row < shifts.u_count + kWarpRows - 1; ++row) {
          Matrices window[kProducts];
#pragma unroll
          for (int k = 0; k < kProducts; ++k) {
            window[k] = load_matrices<!is_planar.value>(
                windows + side.source.offset(k * kMmaChannels, row, 0));
          }
          uint32_t top[kWarpRows] = {};
          uint32_t bottom[kWarpRows] = {};
#pragma unroll
          for (int r = 0; r < kWarpRows; ++r) {
            if (is_inside(row - r, shifts.u_count)) {
              band.read(weights + planes.offset(row - r, 0, row_ + r, column_), top[r], bottom[r]);
            }
          }
#pragma unroll
          for (int i = 0; i < kWarpRows * kProducts; ++i) {
            const int r = i / kProducts;
            multiply_add<T>(sums[r][i % kProducts], window[i % kProducts], top[r], bottom[r]);
          }
        }
      });
    }
  }

  __device__ __forceinline__ void write_result(Sums& sums, T* result) const {
    if (!has_output_) return;
    job_.finisher.divide(all_of(sums));
    const Box<T>& box = job_.results[share_.side];
    result +=
        box.offset(channel_ + threadIdx.x % kWarpSize / 4, row_, column_ + threadIdx.x % 4 * 2);
#pragma unroll
    for (int i = 0; i < kWarpRows * kProducts * 4; ++i) {
      const int r = i / 4 / kProducts;
      const int k = i / 4 % kProducts;
      result[box.offset(k * kMmaChannels + i % 4 / 2 * 8, r, i % 2)] =
          static_cast<T>(sums[r][k][i % 4]);
    }
  }

 private:
  const Job<T>& job_;
  Share share_;
  int column_;  // Within the tile.
  int row_;
  int channel_;  // Within the block's share.
  bool has_output_;
};

#endif

template <class T>
__global__ void __launch_bounds__(512, 1) mma_backward([[maybe_unused]] const Job<T> job) {
#if SCENEOPS_SM80
  const Tile tile = own_tile(job.grid);
  if (tile.image >= job.grid.images()) return;
  const Share share = job.share_of(tile);
  const Side<T>& side = job.sides[share.side];
  T* const shared = dynamic_shared<T>();
  const Warp<T> warp(job, tile, share);
  typename Warp<T>::Sums sums = {};
#pragma unroll 1
  for (int index = 0; index < side.shift_blocks; ++index) {
    const ShiftBlock shifts = side.shifts.block(index);
    if (!reaches_image(tile, shifts, side.source.rows(), side.source.columns())) continue;
    if (index > 0) __syncthreads();
    side.source.start_loading(
        shared, tile, {share.first_channel, shifts.row_offset, shifts.column_offset}, threadIdx.x);
    commit_copies();
    load_weights(job, tile, share.side, shifts, shared + job.weights_offset);
    await_copies(0);
    __syncthreads();
    warp.add_shift_block(shifts, shared, shared + job.weights_offset, sums);
  }
  if (job.redo_unless_finite(sums, tile, share)) return;
  warp.write_result(sums, shared);
  __syncthreads();
  job.results[share.side].store(shared, tile, share.first_channel);
#endif
}

template <class T>
cudaError_t launch_for(const StencilBackward& task, const Plan& plan, const Gpu& gpu) {
  const Stencil& stencil = task.stencil;
  const auto make_box = [&](const Maps& maps, const TileGrid& grid, typename Box<T>::Sizes sizes) {
    return Box<T>::in_tensor_order(maps, stencil, grid, sizes);
  };
  const auto frame = BackwardFrame<T>::make(task, plan, /*slot_points=*/1, make_box);
  int width = row_access_width<T>(task.grad, stencil, frame.grid);
  if (task.signs.data != nullptr) {
    width = lesser(width, row_access_width<T>(task.signs, stencil, frame.grid));
  }
  const auto weights = [&](int side) {
    return ShiftPlanes<T>(plan, frame.sides[side].shifts.block_columns(),
                          plan.tile_width + side * kRunPixels, width);
  };
  const auto result = [&](int side) {
    return make_box(task.gradients[side], frame.grid,
                    {plan.channels, plan.tile_height, plan.tile_width});
  };
  const Job<T> job{frame,
                   {weights(0), weights(1)},
                   {result(0), result(1)},
                   frame.source_elements(),
                   Divider(plan.tile_width / kBandPixels),
                   Divider(plan.tile_height / kWarpRows),
                   Divider(plan.channels / kWarpChannels)};
  const int warps =
      job.bands.divisor() * job.row_sets.divisor() * job.channel_sets.divisor() * plan.groups;
  const int elements = greater(job.weights_offset + job.weights[1].elements(),
                               greater(job.results[0].elements(), job.results[1].elements()));
  return launch_tiles(mma_backward<T>, gpu, warps * kWarpSize, sizeof(T) * elements, job);
}

}  // namespace

cudaError_t launch_mma_backward(const StencilBackward& task, const Plan& plan, const Gpu& gpu) {
  return with_half_type(task.scalar, [&]<class T>(T) { return launch_for<T>(task, plan, gpu); });
}

}  // namespace sceneops::correlation_ops
