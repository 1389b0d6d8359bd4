// The kernels that search the map.

#include "ops/grid/cuda/teams.cuh"

namespace sceneops::grid_ops::cuda {
namespace {

template <class Coordinate>
__global__ void __launch_bounds__(kTeamThreads) locate_kernel(const LocateJob job) {
  const BlockMap<Coordinate> map(job.table);
  for (int64_t point = thread_in_grid(); point < job.points.count; point += threads_in_grid()) {
    job.locate(map, point);
  }
}

template <class T, int kWidth, class Coordinate>
__global__ void __launch_bounds__(kTeamThreads)
    interpolate_kernel(const Teams<InterpolateJob> teams) {
  using Real = OpMath<T>;
  const InterpolateJob& job = teams.job;
  const int64_t channels = job.field.channels;
  const BlockMap<Coordinate> map(job.table);
  teams.for_each_point([&](int64_t point) {
    const Cube<Real> cube = job.cube<Real>(map, point);
    if (teams.lane() == 0) job.record(cube, point);
    const Weights<Real> weights = job.weights(cube);
    const Corners<T> corners(job, cube, weights);
    teams.template for_each_run<kWidth>([&](int64_t channel) {
      const CornerValues<T, kWidth> values(corners, channel);
      store_vector(static_cast<T*>(job.features) + point * channels + channel,
                   values.template blend<T>(corners.k));
      if (!job.slopes) return;
#pragma unroll
      for (int axis = 0; axis < kAxes; ++axis) {
        store_vector(static_cast<Real*>(job.slopes) + (point * kAxes + axis) * channels + channel,
                     cube.is_whole ? values.slopes(weights, axis) : Vector<Real, kWidth>{});
      }
    });
  });
}

}  // namespace

cudaError_t launch_locate(const Gpu& gpu, const LocateJob& job) {
  return with_coordinate(job.table, [&]<class Coordinate>(Coordinate) {
    return launch(locate_kernel<Coordinate>, gpu, blocks_for(job.points.count, kTeamThreads),
                  kTeamThreads, 0, job);
  });
}

cudaError_t launch_interpolate(const Gpu& gpu, const InterpolateJob& job) {
  return launch_teams(gpu, job, {job.field.data, job.features, job.slopes},
                      [&]<class T>(T, auto width) {
                        constexpr int kWidth = decltype(width)::value;
                        return job.table.words == kAxes ? interpolate_kernel<T, kWidth, int32_t>
                                                        : interpolate_kernel<T, kWidth, int64_t>;
                      });
}

}  // namespace sceneops::grid_ops::cuda
