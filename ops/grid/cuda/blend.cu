// The derivatives of interpolation. They read the blocks that the forward pass found, and never
// search the hash map.

#include "ops/common/cuda/atomics.cuh"
#include "ops/grid/cuda/lane_groups.cuh"

namespace sceneops::grid_ops {
namespace {

// Sums the lanes' parts of a point's gradient, in a fixed order.
template <class Real>
__device__ __forceinline__ void write_grad_x(const LaneGroups<BlendParams>& groups, int64_t point,
                                             const Real (&partial)[kAxes]) {
  const int first_lane = lane_index() - groups.lane();
  const unsigned mask = (kFullMask >> (kWarpSize - groups.lanes())) << first_lane;
#pragma unroll
  for (int axis = 0; axis < kAxes; ++axis) {
    Real sum = partial[axis];
    for (int step = 1; step < groups.lanes(); step *= 2) sum += __shfl_xor_sync(mask, sum, step);
    if (groups.lane() == 0) static_cast<Real*>(groups.params.grad_x)[point * kAxes + axis] = sum;
  }
}

// The results that read the field: the values, and the positions' gradient.
template <class T, int kWidth>
__global__ void __launch_bounds__(kThreads) gather_kernel(const LaneGroups<BlendParams> groups) {
  using Real = OpMath<T>;
  const BlendParams& params = groups.params;
  groups.for_each_point([&](int64_t point) {
    const Cube<Real> cube = params.cube<Real>(point);
    const Weights<Real> weights = params.weights(cube, point);
    const Corners<T> corners(params, cube, weights);
    Real dots[kCorners] = {};
    groups.template for_each_vector<kWidth>([&](int64_t channel) {
      const int64_t own = point * params.field.channels + channel;
      const auto grad = load_vector<kWidth>(static_cast<const Real*>(params.grad) + own);
      const CornerValues<T, kWidth> values(corners, channel);
      if (params.values) {
        store_vector(static_cast<Real*>(params.values) + own,
                     values.template blend<Real>(corners.k));
      }
#pragma unroll
      for (int c = 0; c < kCorners; ++c) {
#pragma unroll
        for (int i = 0; i < kWidth; ++i) dots[c] += values.at(c, i) * grad[i];
      }
    });
    if (!params.grad_x) return;
    Real partial[kAxes];
#pragma unroll
    for (int axis = 0; axis < kAxes; ++axis) {
      partial[axis] = cube.is_complete ? weights.derivative(axis, dots) : 0;
    }
    write_grad_x(groups, point, partial);
  });
}

// The zero terms of a miss are spread over the rows, since index_add_ sums a row's terms serially.
template <class Real>
__device__ __forceinline__ void write_scatter_rows(const BlendParams& params,
                                                   const Cube<Real>& cube, int64_t first_row) {
  const int64_t rows = params.field.capacity * params.points.block_cells();
#pragma unroll
  for (int c = 0; c < kCorners; ++c) {
    if (c >= corners_of(params.mode)) break;
    params.scatter_rows[first_row + c] =
        cube.is_complete ? cube.row(params.points, c) : first_row % rows;
  }
}

// The results that do not: the field's gradient, and that of the positions given the slopes.
template <class Real, int kWidth>
__global__ void __launch_bounds__(kThreads) scatter_kernel(const LaneGroups<BlendParams> groups) {
  const BlendParams& params = groups.params;
  const int64_t channels = params.field.channels;
  groups.for_each_point([&](int64_t point) {
    const Cube<Real> cube = params.cube<Real>(point);
    const Weights<Real> weights = params.weights(cube, point);
    const int64_t first_row = point * corners_of(params.mode);
    if (params.scatter_rows && groups.lane() == 0) write_scatter_rows(params, cube, first_row);
    Real partial[kAxes] = {};
    groups.template for_each_vector<kWidth>([&](int64_t channel) {
      if (!cube.is_complete) return;
      const auto grad =
          load_vector<kWidth>(static_cast<const Real*>(params.grad) + point * channels + channel);
#pragma unroll
      for (int axis = 0; axis < kAxes; ++axis) {
        if (!params.slopes) break;
        const auto slopes = load_vector<kWidth>(static_cast<const Real*>(params.slopes) +
                                                (point * kAxes + axis) * channels + channel);
#pragma unroll
        for (int i = 0; i < kWidth; ++i) partial[axis] += slopes[i] * grad[i];
      }
#pragma unroll
      for (int c = 0; c < kCorners; ++c) {
        if (!params.grad_field || c >= corners_of(params.mode)) break;
        const int64_t row = params.scatter_rows ? first_row + c : cube.row(params.points, c);
        add_scaled_atomically(static_cast<Real*>(params.grad_field) + row * channels + channel,
                              weights.of(c), grad);
      }
    });
    if (params.slopes) write_grad_x(groups, point, partial);
  });
}

}  // namespace

void blend(const Gpu& gpu, const BlendParams& params) {
  if (params.reads_field()) {
    launch_lane_groups(
        gpu, params, {params.field.data, params.grad, params.values},
        []<class T>(T, auto width) { return gather_kernel<T, decltype(width)::value>; });
  }
  if (!params.grad_field && !params.slopes) return;
  launch_lane_groups(
      gpu, params, {params.grad, params.slopes, params.grad_field},
      []<class T>(T, auto width) { return scatter_kernel<OpMath<T>, decltype(width)::value>; });
}

}  // namespace sceneops::grid_ops
