// The kernel of every derivative. It reads the blocks that the forward pass found.

#include "ops/common/cuda/atomics.cuh"
#include "ops/grid/cuda/teams.cuh"

namespace sceneops::grid_ops::cuda {
namespace {

// Adds the lane's share of each corner's product with the gradient to `dots`.
template <class T, int kWidth, class Real>
__device__ __forceinline__ void blend_channels(const Teams<BlendJob>& teams, int64_t point,
                                               const Cube<Real>& cube, const Weights<Real>& weights,
                                               Real (&dots)[kCorners]) {
  const BlendJob& job = teams.job;
  const int64_t channels = job.field.channels;
  const int64_t first_share = point * corners_of(job.mode);
  const int corners = cube.is_whole ? corners_of(job.mode) : 0;
  Real k[kCorners];
  int64_t offsets[kCorners];
#pragma unroll
  for (int c = 0; c < kCorners; ++c) {
    k[c] = c < corners ? weights.of(c) : 0;
    offsets[c] = cube.row(job.points, c) * channels;
    if (job.share_rows && teams.lane() == 0 && c < corners_of(job.mode)) {
      // Shares of zero are spread out, since those of one row are added one by one.
      job.share_rows[first_share + c] =
          cube.is_whole ? cube.row(job.points, c)
                        : (first_share + c) % (job.field.capacity * job.points.block_cells());
    }
  }
#pragma unroll 1
  for (int64_t i = teams.lane() * kWidth; i < channels; i += teams.lanes() * kWidth) {
    const int64_t own = point * channels + i;
    const auto grad = load_pack<kWidth>(static_cast<const Real*>(job.grad) + own);
    const CornerValues<T, kWidth> values(static_cast<const T*>(job.field.data) + i, offsets,
                                         job.values || job.grad_x ? corners : 0);
#pragma unroll
    for (int c = 0; c < kCorners; ++c) {
      if (!job.grad_field || c >= corners) continue;
      const int64_t offset = job.share_rows ? (first_share + c) * channels : offsets[c];
      add_scaled_atomically(static_cast<Real*>(job.grad_field) + offset + i, k[c], grad);
    }
    if (job.values)
      store_pack(static_cast<Real*>(job.values) + own, values.template blend<Real>(k));
#pragma unroll
    for (int c = 0; c < kCorners; ++c) {
#pragma unroll
      for (int j = 0; j < kWidth; ++j) dots[c] += values.at(c, j) * grad[j];
    }
  }
}

template <class T, int kWidth>
__global__ void __launch_bounds__(kTeamThreads) blend_kernel(const Teams<BlendJob> teams) {
  using Real = Wide<T>;
  const BlendJob& job = teams.job;
  const unsigned team = (kWholeWarp >> (kWarpSize - teams.lanes()))
                        << (lane_index() - teams.lane());
  teams.for_each_point([&](int64_t point) {
    const Cube<Real> cube = job.cube<Real>(point);
    const Weights<Real> weights = job.weights(cube, point);
    Real dots[kCorners] = {};
    blend_channels<T, kWidth>(teams, point, cube, weights, dots);
    if (!job.grad_x) return;
#pragma unroll
    for (int axis = 0; axis < kAxes; ++axis) {
      Real sum = cube.is_whole ? weights.derivative(axis, dots) : 0;
      for (int step = 1; step < teams.lanes(); step *= 2) sum += __shfl_xor_sync(team, sum, step);
      if (teams.lane() == 0) static_cast<Real*>(job.grad_x)[point * kAxes + axis] = sum;
    }
  });
}

}  // namespace

cudaError_t launch_blend(const Gpu& gpu, const BlendJob& job, const int* order) {
  return launch_teams(
      gpu, job, order, {job.field.data, job.grad, job.values, job.grad_field},
      []<class T>(T, auto width) { return blend_kernel<T, decltype(width)::value>; });
}

}  // namespace sceneops::grid_ops::cuda
