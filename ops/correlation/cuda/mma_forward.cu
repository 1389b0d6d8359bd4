// The forward stencil in half types, as a banded matrix product (see band.cuh).
//
// A warp owns two rows of eight pixels, a chunk of horizontal shifts and up to nine vertical ones.
// Each window of input2 that it loads serves both rows. The band then goes through shared memory,
// so that the block writes whole rows of the output.

#include "ops/correlation/cuda/band.cuh"
#include "ops/correlation/cuda/forward.cuh"

namespace sceneops::correlation_ops {
namespace {

constexpr int kWarpRows = 2;

template <class T>
struct Job {
  TileGrid grid;
  ShiftGrid shifts;
  ChannelStream<T> stream;
  ShiftPlanes<T> planes;
  Finisher<float> finisher;
  Maps output;
  int patch_width;
  // The digits of a warp's index, lowest first. Warps beyond these only help to copy.
  Divider bands;
  Divider row_pairs;
  Divider chunks;
};

#if SCENEOPS_SM80

template <class T>
class Warp {
 public:
  using Sums = float[kWarpRows][kMaxShiftRows][4];

  __device__ __forceinline__ Warp(const Job<T>& job, const Tile& tile, const ShiftBlock& shifts)
      : job_(job), tile_(tile), shifts_(shifts) {
    int index = threadIdx.x / kWarpSize;
    column_ = job.bands.take_digit(index) * kBandPixels;
    row_ = job.row_pairs.take_digit(index) * kWarpRows;
    chunk_ = job.chunks.take_digit(index);
    has_output_ = index == 0 && tile.row + row_ < tile.height && tile.column + column_ < tile.width;
  }

  __device__ __forceinline__ void accumulate(Sums& sums) const {
    const ChannelStream<T>& stream = job_.stream;
    const int matrix = threadIdx.x % kWarpSize / 8;
    const int first_offset =
        matrix_row_offset(stream.first, matrix % 2 * 8, row_ + matrix / 2, column_);
    const int second_offset =
        matrix_row_offset(stream.second, matrix / 2 * 8, row_, window_column() + matrix % 2 * 8);
    stream.run(tile_, shifts_, [&](const T* first, const T* second, int count) {
      if (!has_output_) return;
      with_constant(stream.second.is_planar(), [&](auto second_is_planar) {
#pragma unroll 1
        for (int channel = 0; channel < count; channel += kMmaChannels) {
          const T* own = first + first_offset + stream.first.offset(channel, 0, 0);
          const Matrices pixels =
              stream.first.is_planar() ? load_matrices<true>(own) : load_matrices<false>(own);
          const T* windows = second + second_offset + stream.second.offset(channel, 0, 0);
#pragma unroll
          for (int r = 0; r <= kMaxShiftRows; ++r) {
            if (r > shifts_.u_count) break;
            const Matrices window =
                load_matrices<second_is_planar.value>(windows + stream.second.offset(0, r, 0));
            if (r < kMaxShiftRows)
              multiply_add<T>(sums[0][r], window, pixels.pairs[0], pixels.pairs[1]);
            if (r > 0) multiply_add<T>(sums[1][r - 1], window, pixels.pairs[2], pixels.pairs[3]);
          }
        }
      });
    });
  }

  __device__ __forceinline__ void extract_band(const Sums& sums, T* planes) const {
    if (!has_output_) return;
    const int m = threadIdx.x % kWarpSize / 4;
    const int n = threadIdx.x % 4 * 2;
    // Up to three values of each product: one in each of the lane's columns, and the last slot.
    constexpr int kValues = 3;
    const int pixel[kValues] = {n, n + 1, m};
    const int slot[kValues] = {(m - n) & 7, (m - n - 1) & 7, kChunkSlots};
    float values[kValues][kWarpRows][kMaxShiftRows];
#pragma unroll
    for (int i = 0; i < kWarpRows * kMaxShiftRows; ++i) {
      const float(&product)[4] = sums[i / kMaxShiftRows][i % kMaxShiftRows];
      values[0][i / kMaxShiftRows][i % kMaxShiftRows] = m >= n ? product[0] : product[2];
      values[1][i / kMaxShiftRows][i % kMaxShiftRows] = m > n ? product[1] : product[3];
      values[2][i / kMaxShiftRows][i % kMaxShiftRows] = m == n ? product[2] : product[3];
    }
    job_.finisher.divide_and_activate(all_of(values));

#pragma unroll
    for (int k = 0; k < kValues; ++k) {
      const int v = job_.shifts.shift_at(shifts_, chunk_, slot[k]);
      if (v < 0 || (k == 2 && m / 2 != n / 2)) continue;
      // Masked last, because an infinite feature times the zero padding is NaN.
      const bool has_partner = is_inside(
          tile_.column + shifts_.column_offset + window_column() + pixel[k] + slot[k], tile_.width);
      T* target = planes + job_.planes.offset(0, v - shifts_.v_begin, row_, column_ + pixel[k]);
#pragma unroll
      for (int u = 0; u < kMaxShiftRows; ++u) {
        if (u >= shifts_.u_count) break;
#pragma unroll
        for (int r = 0; r < kWarpRows; ++r) {
          target[job_.planes.offset(u, 0, r, 0)] =
              static_cast<T>(has_partner ? values[k][r][u] : 0.f);
        }
      }
    }
  }

 private:
  __device__ __forceinline__ int window_column() const {
    return column_ + chunk_ * kChunkSlots;
  }

  const Job<T>& job_;
  const Tile& tile_;
  const ShiftBlock& shifts_;
  int column_;  // Within the tile.
  int row_;
  int chunk_;
  bool has_output_;
};

template <class T>
__device__ __forceinline__ void write_planes(const Job<T>& job, const Tile& tile,
                                             const ShiftBlock& shifts, const T* planes) {
  const Maps output = tile.view<T>(job.output);
  job.planes.for_each_access(shifts, [&](auto width, int v, int row, int column) {
    if (tile.row + row >= tile.height || tile.column + column >= tile.width) return;
    const T* source = planes + job.planes.offset(0, v, row, column);
    T* target = output.at<T>(0, int64_t{shifts.u_begin} * job.patch_width + shifts.v_begin + v,
                             tile.row + row, tile.column + column);
#pragma unroll 3
    for (int u = 0; u < shifts.u_count; ++u) {
      const bool has_partner = is_inside(tile.row + row + shifts.row_offset + u, tile.height);
      store_pack(target, has_partner ? load_pack<width.value>(source) : Pack<T, width.value>{});
      source += job.planes.offset(1, 0, 0, 0);
      target += job.patch_width * output.channel_stride;
    }
  });
}

#endif

template <class T>
__global__ void __launch_bounds__(512, 1) mma_forward([[maybe_unused]] const Job<T> job) {
#if SCENEOPS_SM80
  const Tile tile = own_tile(job.grid);
  if (tile.image >= job.grid.images()) return;
  const ShiftBlock shifts = job.shifts.block(tile.part);
  const Warp<T> warp(job, tile, shifts);
  typename Warp<T>::Sums sums = {};
  warp.accumulate(sums);
  __syncthreads();
  warp.extract_band(sums, dynamic_shared<T>());
  __syncthreads();
  write_planes(job, tile, shifts, dynamic_shared<T>());
#endif
}

template <class T>
cudaError_t launch_for(const StencilForward& task, const Plan& plan, const Gpu& gpu) {
  const Stencil& stencil = task.stencil;
  const ShiftGrid shifts(stencil, plan, /*slot_points=*/1);
  const TileGrid grid(stencil, plan, shifts.blocks());
  const auto box = [&](const Maps& maps, int rows, int columns) {
    return Box<T>::in_tensor_order(maps, stencil, grid, {plan.channels, rows, columns});
  };
  const Job<T> job{
      .grid = grid,
      .shifts = shifts,
      .stream = {box(task.input1, plan.tile_height, plan.tile_width),
                 box(task.input2, plan.tile_height + plan.shift_rows - 1,
                     plan.tile_width + plan.chunks * kChunkSlots),
                 stencil.channels, plan.channels, plan.buffers},
      .planes = {plan, shifts.block_columns(), plan.tile_width,
                 row_access_width<T>(task.output, stencil, grid)},
      .finisher = Finisher<float>(task.epilogue),
      .output = task.output,
      .patch_width = stencil.horizontal.count,
      .bands = Divider(plan.tile_width / kBandPixels),
      .row_pairs = Divider(plan.tile_height / kWarpRows),
      .chunks = Divider(plan.chunks),
  };
  const int warps = job.bands.divisor() * job.row_pairs.divisor() * plan.chunks * plan.groups;
  return launch_tiles(mma_forward<T>, gpu, warps * kWarpSize,
                      greater(job.stream.shared_bytes(), sizeof(T) * job.planes.elements()), job);
}

}  // namespace

bool has_mma_kernels() {
  return compiled_architecture(mma_forward<__half>) >= kMmaArchitecture;
}

cudaError_t launch_mma_forward(const StencilForward& task, const Plan& plan, const Gpu& gpu) {
  return with_half_type(task.scalar, [&]<class T>(T) { return launch_for<T>(task, plan, gpu); });
}

}  // namespace sceneops::correlation_ops
