// The kernels of every derivative. They read the blocks that the forward pass found.

#include "ops/common/cuda/atomics.cuh"
#include "ops/grid/cuda/teams.cuh"

namespace sceneops::grid_ops::cuda {
namespace {

// Adds up the team's shares of a point's gradient, in a fixed order.
template <class Real>
__device__ __forceinline__ void write_grad_x(const Teams<BlendJob>& teams, int64_t point,
                                             const Real (&shares)[kAxes]) {
  const unsigned team = kFullMask >> (kWarpSize - teams.lanes()) << (lane_index() - teams.lane());
#pragma unroll
  for (int axis = 0; axis < kAxes; ++axis) {
    Real sum = shares[axis];
    for (int step = 1; step < teams.lanes(); step *= 2) sum += __shfl_xor_sync(team, sum, step);
    if (teams.lane() == 0) static_cast<Real*>(teams.job.grad_x)[point * kAxes + axis] = sum;
  }
}

// What needs the field: the values, and the positions' gradient.
template <class T, int kWidth>
__global__ void __launch_bounds__(kTeamThreads) gather_kernel(const Teams<BlendJob> teams) {
  using Real = OpMath<T>;
  const BlendJob& job = teams.job;
  teams.for_each_point([&](int64_t point) {
    const Cube<Real> cube = job.cube<Real>(point);
    const Weights<Real> weights = job.weights(cube, point);
    const Corners<T> corners(job, cube, weights);
    Real dots[kCorners] = {};
    teams.template for_each_run<kWidth>([&](int64_t channel) {
      const int64_t own = point * job.field.channels + channel;
      const auto grad = load_vector<kWidth>(static_cast<const Real*>(job.grad) + own);
      const CornerValues<T, kWidth> values(corners, channel);
      if (job.values) {
        store_vector(static_cast<Real*>(job.values) + own, values.template blend<Real>(corners.k));
      }
#pragma unroll
      for (int c = 0; c < kCorners; ++c) {
#pragma unroll
        for (int i = 0; i < kWidth; ++i) dots[c] += values.at(c, i) * grad[i];
      }
    });
    if (!job.grad_x) return;
    Real shares[kAxes];
#pragma unroll
    for (int axis = 0; axis < kAxes; ++axis) {
      shares[axis] = cube.is_whole ? weights.derivative(axis, dots) : 0;
    }
    write_grad_x(teams, point, shares);
  });
}

// Shares of zero are spread out, since those of one row are added one by one.
template <class Real>
__device__ __forceinline__ void write_share_rows(const BlendJob& job, const Cube<Real>& cube,
                                                 int64_t first_share) {
  const int64_t rows = job.field.capacity * job.points.block_cells();
#pragma unroll
  for (int c = 0; c < kCorners; ++c) {
    if (c >= corners_of(job.mode)) break;
    job.share_rows[first_share + c] = cube.is_whole ? cube.row(job.points, c) : first_share % rows;
  }
}

// What does not: the field's gradient, and that of the positions given the slopes.
template <class Real, int kWidth>
__global__ void __launch_bounds__(kTeamThreads) scatter_kernel(const Teams<BlendJob> teams) {
  const BlendJob& job = teams.job;
  const int64_t channels = job.field.channels;
  teams.for_each_point([&](int64_t point) {
    const Cube<Real> cube = job.cube<Real>(point);
    const Weights<Real> weights = job.weights(cube, point);
    const int64_t first_share = point * corners_of(job.mode);
    if (job.share_rows && teams.lane() == 0) write_share_rows(job, cube, first_share);
    Real shares[kAxes] = {};
    teams.template for_each_run<kWidth>([&](int64_t channel) {
      if (!cube.is_whole) return;
      const auto grad =
          load_vector<kWidth>(static_cast<const Real*>(job.grad) + point * channels + channel);
#pragma unroll
      for (int axis = 0; axis < kAxes; ++axis) {
        if (!job.slopes) break;
        const auto slopes = load_vector<kWidth>(static_cast<const Real*>(job.slopes) +
                                                (point * kAxes + axis) * channels + channel);
#pragma unroll
        for (int i = 0; i < kWidth; ++i) shares[axis] += slopes[i] * grad[i];
      }
#pragma unroll
      for (int c = 0; c < kCorners; ++c) {
        if (!job.grad_field || c >= corners_of(job.mode)) break;
        const int64_t row = job.share_rows ? first_share + c : cube.row(job.points, c);
        add_scaled_atomically(static_cast<Real*>(job.grad_field) + row * channels + channel,
                              weights.of(c), grad);
      }
    });
    if (job.slopes) write_grad_x(teams, point, shares);
  });
}

}  // namespace

cudaError_t launch_blend(const Gpu& gpu, const BlendJob& job) {
  if (job.reads_field()) {
    const cudaError_t status = launch_teams(
        gpu, job, {job.field.data, job.grad, job.values},
        []<class T>(T, auto width) { return gather_kernel<T, decltype(width)::value>; });
    if (status != cudaSuccess) return status;
  }
  if (!job.grad_field && !job.slopes) return cudaSuccess;
  return launch_teams(gpu, job, {job.grad, job.slopes, job.grad_field}, []<class T>(T, auto width) {
    return scatter_kernel<OpMath<T>, decltype(width)::value>;
  });
}

}  // namespace sceneops::grid_ops::cuda
