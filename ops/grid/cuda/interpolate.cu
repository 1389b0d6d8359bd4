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
  using Real = Wide<T>;
  const InterpolateJob& job = teams.job;
  const int64_t channels = job.field.channels;
  const BlockMap<Coordinate> map(job.table);
  teams.for_each_point([&](int64_t point) {
    const Cube<Real> cube = job.cube<Real>(map, point);
    if (teams.lane() == 0) job.record(cube, point);
    const Weights<Real> weights(cube.site, job.mode, 1, nullptr);
    Real k[kCorners];
    int64_t offsets[kCorners];
#pragma unroll
    for (int c = 0; c < kCorners; ++c) {
      k[c] = cube.is_whole ? weights.of(c) : 0;
      offsets[c] = cube.row(job.points, c) * channels;
    }
    const int corners = cube.is_whole ? corners_of(job.mode) : 0;
#pragma unroll 1
    for (int64_t i = teams.lane() * kWidth; i < channels; i += teams.lanes() * kWidth) {
      const CornerValues<T, kWidth> values(static_cast<const T*>(job.field.data) + i, offsets,
                                           corners);
      store_pack(static_cast<T*>(job.features) + point * channels + i, values.template blend<T>(k));
    }
  });
}

}  // namespace

cudaError_t launch_locate(const Gpu& gpu, const LocateJob& job) {
  return with_coordinate(job.table, [&]<class Coordinate>(Coordinate) {
    return launch(locate_kernel<Coordinate>, gpu, blocks_for(job.points.count, kTeamThreads),
                  kTeamThreads, 0, job);
  });
}

cudaError_t launch_interpolate(const Gpu& gpu, const InterpolateJob& job, const int* order) {
  return launch_teams(gpu, job, order, {job.field.data, job.features}, [&]<class T>(T, auto width) {
    constexpr int kWidth = decltype(width)::value;
    return job.table.words == kAxes ? interpolate_kernel<T, kWidth, int32_t>
                                    : interpolate_kernel<T, kWidth, int64_t>;
  });
}

}  // namespace sceneops::grid_ops::cuda
