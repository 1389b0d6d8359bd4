// What the two tensor-core kernels share.
//
// Eight neighbouring pixels and a chunk of nine shifts reach a window of sixteen partners. The
// pairs form a band in that 16x8 matrix: partner m and pixel n are m - n slots apart. In both
// kernels a lane holds elements of a column n at rows m and m + 8, with m < 8. One of the two is on
// the band, at slot (m - n) mod 8; where m equals n both are, at the first slot and the last.

#pragma once

#include "ops/correlation/cuda/staging.cuh"
#include "ops/correlation/cuda/tiled.cuh"

namespace sceneops::correlation_ops {

constexpr int kBandPixels = 8;
constexpr int kMmaChannels = 16;
constexpr int kMaxShiftRows = 9;

// One value for each shift of a shift block and each point of a tile, in shared memory: the output
// on its way out, or the weights on their way in.
template <class T>
class ShiftPlanes {
 public:
  ShiftPlanes(const Plan& plan, int horizontal_shifts, int columns, int access_width)
      : pitch_(columns),
        u_stride_(plan.tile_height * columns),
        v_stride_(round_up_to_odd(plan.shift_rows * u_stride_, kMaxAccessBytes / int{sizeof(T)})),
        elements_(horizontal_shifts * v_stride_),
        width_(access_width),
        accesses_per_row_(columns / access_width),
        rows_(plan.tile_height) {}

  SCENEOPS_INLINE int elements() const { return elements_; }

  // u and v count from the start of the shift block.
  SCENEOPS_INLINE int offset(int u, int v, int row, int column) const {
    return v * v_stride_ + u * u_stride_ + row * pitch_ + column;
  }

  // Spreads visit(width, v, row, column) over the block's threads; each goes through u itself.
  template <class Visit>
  __device__ __forceinline__ void for_each_access(const ShiftBlock& shifts, Visit visit) const {
    const int count =
        (shifts.v_end - shifts.v_begin) * rows_.divisor() * accesses_per_row_.divisor();
    with_access_width<T>(width_, [&](auto width) {
#pragma unroll 1
      for (int access = threadIdx.x; access < count; access += blockDim.x) {
        int v = access;
        const int column = accesses_per_row_.take_digit(v) * width.value;
        const int row = rows_.take_digit(v);
        visit(width, v, row, column);
      }
    });
  }

 private:
  int pitch_;
  int u_stride_;
  int v_stride_;
  int elements_;
  int width_;
  Divider accesses_per_row_;
  Divider rows_;
};

// The offset that this lane gives load_matrices, if its 8x8 matrix starts at this place in the box.
template <class T>
__device__ __forceinline__ int matrix_row_offset(const Box<T>& box, int channel, int row,
                                                 int column) {
  const int line = threadIdx.x % 8;
  return box.is_planar() ? box.offset(channel + line, row, column)
                         : box.offset(channel, row, column + line);
}

// Calls run(flag) with the flag as a constant.
template <class Run>
__device__ __forceinline__ void with_constant(bool flag, Run run) {
  flag ? run(std::true_type()) : run(std::false_type());
}

}  // namespace sceneops::correlation_ops
