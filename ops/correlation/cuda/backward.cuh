// The main loop of both backward kernels. Either gradient is a gather, so nothing is atomic:
//
//   gradient[c, p] = sum over shifts s of  weight[s, p] * other_input[c, p + s]
//
// For input1 the weight is grad[s, p]. For input2 the shifts are mirrored: it is grad[-s, p + s].
// A block owns one tile and some channels of one gradient, and loops over all the shift blocks.

#pragma once

#include "ops/correlation/cuda/box.cuh"
#include "ops/correlation/cuda/epilogue.cuh"
#include "ops/correlation/kernels.h"

namespace sceneops::correlation_ops {

// stencil_backward for half types.
void mma_backward(const Gpu& gpu, const StencilBackwardParams& params);

template <class Source>
struct Side {
  ShiftGrid shifts;
  int shift_blocks;
  Source source;  // The region of the other input that a shift block reaches.
};

// The gradient that a block works on, and its first channel there.
struct Share {
  int side;
  int first_channel;
};

// Source is Box<T> or TmaBox.
template <class T, class Source>
struct BackwardMainloop : StencilBackwardParams {
  Plan plan;
  TileGrid grid;
  EpilogueOp<OpMath<T>> epilogue_op;
  Divider channel_blocks;
  Side<Source> sides[2];

  // make_source(tensor, grid, sizes) describes the copy of a source region.
  template <class MakeSource>
  static BackwardMainloop make(const StencilBackwardParams& params, const Plan& plan,
                               int slot_points, MakeSource make_source) {
    const int channel_blocks = ceil_div(params.stencil.channels, plan.channels);
    const TileGrid grid(params.stencil, plan, int64_t{channel_blocks} * params.gradient_count());
    const auto side = [&](int index) {
      const ShiftGrid shifts(params.stencil, plan, slot_points, /*mirrored=*/index == 1);
      return Side<Source>{
          shifts, static_cast<int>(shifts.blocks()),
          make_source(params.inputs[1 - index], grid, region_sizes(plan, slot_points))};
    };
    return {params,
            plan,
            grid,
            EpilogueOp<OpMath<T>>(params.epilogue),
            Divider(channel_blocks),
            {side(0), side(1)}};
  }

  int source_elements() const {
    return max(sides[0].source.layout().elements, sides[1].source.layout().elements);
  }

  __device__ __forceinline__ Share share_of(const Tile& tile) const {
    int side = tile.part;
    const int first_channel = channel_blocks.divmod(side) * plan.channels;
    return {gradients[0].data == nullptr ? 1 : side, first_channel};
  }

  // For each shift block that reaches the image, loads its source region to the start of
  // shared_data() and calls while_loading(shifts). When both are complete in all threads, calls
  // add(shifts).
  template <class WhileLoading, class Add>
  __device__ __forceinline__ void for_each_shift_block(const Tile& tile, Share share,
                                                       WhileLoading while_loading, Add add) const {
    const Side<Source>& side = sides[share.side];
    const Source& source = side.source;
    int phase = 0;
#pragma unroll 1
    for (int index = 0; index < side.shift_blocks; ++index) {
      const ShiftBlock shifts = side.shifts.block(index);
      if (!reaches_image(tile, shifts, source.sizes().rows, source.sizes().columns)) continue;
      if (phase > 0) __syncthreads();
      if constexpr (std::is_same_v<Source, TmaBox>) {
        tma::Mbarrier& barrier = stage_barrier(0);
        if (threadIdx.x == 0) {
          if (phase == 0) barrier.init();
          barrier.arrive_expect_tx(source.bytes());
          source.start_loading(shared_data<T>(), tile, shifts.row_offset, shifts.column_offset,
                               share.first_channel, barrier);
        }
        while_loading(shifts);
        __syncthreads();
        barrier.wait(phase);
      } else {
        source.start_loading(shared_data<T>(),
                             source.place(tile, shifts.row_offset, shifts.column_offset),
                             share.first_channel, opaque(threadIdx.x));
        cp_async::commit_group();
        while_loading(shifts);
        cp_async::wait_group<0>();
        __syncthreads();
      }
      add(shifts);
      ++phase;
    }
  }

  // The plane of `grad` that holds shift (u, v) of a side's grid.
  __device__ __forceinline__ int64_t plane_of(int side, int u, int v) const {
    const int64_t plane = int64_t{u} * stencil.horizontal.count + v;
    return side == 0 ? plane : stencil.shifts() - 1 - plane;
  }

  // The fast loops multiply by zero where the formula drops a term, which gives NaN for an infinite
  // value. So a sum that is not finite is computed again, by recompute().
  template <class Sums>
  __device__ __forceinline__ static bool are_finite(const Sums& sums) {
    OpMath<T> zero_if_finite = 0;
    zip([&](OpMath<T> sum) { zero_if_finite = fma(sum, OpMath<T>{0}, zero_if_finite); }, sums);
    return zero_if_finite == 0;
  }

  // Writes one element of the block's share, term by term, if it exists.
  __device__ __forceinline__ void recompute(const Tile& tile, Share share, int own_channel, int row,
                                            int column) const {
    const int channel = share.first_channel + own_channel;
    if (channel >= stencil.channels || tile.row + row >= tile.height ||
        tile.column + column >= tile.width) {
      return;
    }
    const int side = share.side;
    const int image = tile.image;
    const int y = tile.y + row * tile.step_y;
    const int x = tile.x + column * tile.step_x;
    const int direction = side == 0 ? 1 : -1;
    OpMath<T> sum = 0;
#pragma unroll 1
    for (int u = 0; u < stencil.vertical.count; ++u) {
      const int other_y = y + direction * stencil.vertical.pixels(u);
      if (!is_inside(other_y, stencil.height)) continue;
#pragma unroll 1
      for (int v = 0; v < stencil.horizontal.count; ++v) {
        const int other_x = x + direction * stencil.horizontal.pixels(v);
        if (!is_inside(other_x, stencil.width)) continue;
        const auto read = [&](const Accessor& tensor) {
          return static_cast<OpMath<T>>(*tensor.at<T>(
              image, plane_of(0, u, v), side == 0 ? y : other_y, side == 0 ? x : other_x));
        };
        OpMath<T> weight = read(grad);
        if (signs.data != nullptr) weight = epilogue_op.leak(weight, read(signs));
        sum += weight * static_cast<OpMath<T>>(
                            *inputs[1 - side].template at<T>(image, channel, other_y, other_x));
      }
    }
    OpMath<T> quotient;
    epilogue_op.divide(sum, quotient);
    *gradients[side].template at<T>(image, channel, y, x) = static_cast<T>(quotient);
  }
};

}  // namespace sceneops::correlation_ops
