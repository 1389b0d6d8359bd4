// What the two tensor-core kernels share: the stencil as a banded matrix product.
//
// Eight neighbouring pixels and a chunk of nine shifts reach a window of sixteen partners. The
// pairs form a band in that 16x8 matrix: partner m and pixel n are m - n slots apart. In both
// kernels a lane holds elements of a column n at rows m and m + 8, with m < 8. One of the two is on
// the band, at slot (m - n) mod 8; where m equals n both are, at the first slot and the last.

#pragma once

#include "ops/common/cuda/mma.cuh"
#include "ops/correlation/cuda/box.cuh"
#include "ops/correlation/cuda/tiled.cuh"

namespace sceneops::correlation_ops {

// One value for each shift of a shift block and each point of a tile, in shared memory: the staged
// output of the forward kernel, or the weights of the backward one.
//
// The vertical shifts and a warp's kRows rows are innermost, a run of pixels each. Those are what
// the unrolled loops go through, so their offsets are constants.
template <class T, int kRows>
class ShiftPlanes {
 public:
  ShiftPlanes(const Plan& plan, int horizontal_shifts, int columns, int access_width)
      : run_stride_(round_up_to_odd(step(plan.shift_rows, 0), kRunPixels)),
        row_set_stride_(columns / kRunPixels * run_stride_),
        v_stride_(round_up_to_odd(plan.tile_height / kRows * row_set_stride_, kBankElements<T>)),
        elements_(horizontal_shifts * v_stride_),
        width_(access_width),
        accesses_per_row_(columns / access_width),
        rows_(plan.tile_height) {}

  SCENEOPS_INLINE int elements() const { return elements_; }

  // At the first vertical shift; v counts from the start of the shift block.
  SCENEOPS_INLINE int offset(int v, unsigned row, unsigned column) const {
    return v * v_stride_ + row / kRows * row_set_stride_ + step(0, row % kRows) +
           column / kRunPixels * run_stride_ + column % kRunPixels;
  }

  // What to add to offset() for vertical shift u and the warp's row r.
  SCENEOPS_INLINE static constexpr int step(int u, int r) { return (u * kRows + r) * kRunPixels; }

  // Spreads visit(width, v, row, column) over the block's threads; each call loops over u itself.
  template <class Visit>
  __device__ __forceinline__ void for_each_access(const ShiftBlock& shifts, Visit visit) const {
    const int count =
        (shifts.v_end - shifts.v_begin) * rows_.divisor() * accesses_per_row_.divisor();
    with_access_width<T>(width_, [&](auto width) {
#pragma unroll 1
      for (int access = threadIdx.x; access < count; access += blockDim.x) {
        int v = access;
        const int column = accesses_per_row_.divmod(v) * width.value;
        const int row = rows_.divmod(v);
        visit(width, v, row, column);
      }
    });
  }

 private:
  int run_stride_;
  int row_set_stride_;
  int v_stride_;
  int elements_;
  int width_;
  Divider accesses_per_row_;
  Divider rows_;
};

// Calls run(count) with the block's number of vertical shifts. The usual, full count comes as a
// constant, which takes all branches out of the unrolled loops.
template <class Run>
__device__ __forceinline__ void with_shift_rows(const ShiftBlock& shifts, Run run) {
  dispatch_bool(shifts.u_count == kMaxShiftRows,
                [&](auto is_full) { run(is_full.value ? kMaxShiftRows : shifts.u_count); });
}

}  // namespace sceneops::correlation_ops
