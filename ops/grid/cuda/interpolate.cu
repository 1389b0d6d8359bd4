// Lookup and interpolation. Each kernel searches the hash map itself, so a call is one launch.

#include "ops/grid/cuda/lane_groups.cuh"

namespace sceneops::grid_ops {
namespace {

template <class Coordinate>
__global__ void __launch_bounds__(kThreads) locate_kernel(const LocateParams params) {
  const BlockMap<Coordinate> map(params.table);
  for (int64_t point = thread_in_grid(); point < params.points.count; point += threads_in_grid()) {
    params.locate(map, point);
  }
}

template <class T, int kWidth, class Coordinate>
__global__ void __launch_bounds__(kThreads)
    interpolate_kernel(const LaneGroups<InterpolateParams> groups) {
  using Real = OpMath<T>;
  const InterpolateParams& params = groups.params;
  const int64_t channels = params.field.channels;
  const BlockMap<Coordinate> map(params.table);
  groups.for_each_point([&](int64_t point) {
    const Cube<Real> cube = params.cube<Real>(map, point);
    if (groups.lane() == 0) params.record(cube, point);
    const Weights<Real> weights = params.weights(cube);
    const Corners<T> corners(params, cube, weights);
    groups.template for_each_vector<kWidth>([&](int64_t channel) {
      const CornerValues<T, kWidth> values(corners, channel);
      store_vector(static_cast<T*>(params.features) + point * channels + channel,
                   values.template blend<T>(corners.k));
      if (!params.slopes) return;
#pragma unroll
      for (int axis = 0; axis < kAxes; ++axis) {
        store_vector(
            static_cast<Real*>(params.slopes) + (point * kAxes + axis) * channels + channel,
            cube.is_complete ? values.slopes(weights, axis) : Vector<Real, kWidth>{});
      }
    });
  });
}

}  // namespace

void locate(const Gpu& gpu, const LocateParams& params) {
  dispatch_key_type(params.table, [&]<class Coordinate>(Coordinate) {
    launch(locate_kernel<Coordinate>, gpu, blocks_for(params.points.count, kThreads), kThreads, 0,
           params);
  });
}

void interpolate(const Gpu& gpu, const InterpolateParams& params) {
  launch_lane_groups(gpu, params, {params.field.data, params.features, params.slopes},
                     [&]<class T>(T, auto width) {
                       constexpr int kWidth = decltype(width)::value;
                       return params.table.words == kAxes ? interpolate_kernel<T, kWidth, int32_t>
                                                          : interpolate_kernel<T, kWidth, int64_t>;
                     });
}

}  // namespace sceneops::grid_ops
