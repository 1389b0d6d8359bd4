#include "ops/grid/reconstruction/cuda/each.cuh"
#include "ops/grid/reconstruction/cuda/launchers.h"

namespace sceneops::grid_ops::reconstruction::cuda {
namespace {

// Each lane marches a ray to its next run of intervals, and the warp writes the runs one by one, so
// that neighbouring lanes write neighbouring rows.
template <class Real>
__global__ void __launch_bounds__(kItemThreads) write_samples_kernel(const Items<SampleJob> items) {
  struct Found {
    int64_t row;
    Span run;
    SampleJob::Times<Real> times;
  };
  const SampleJob& job = items.job;
  items.by_warp([&](int64_t group) {
    const int64_t first_ray = group * kWarpSize;
    const int64_t ray = lesser(first_ray + lane_index(), job.rays.count - 1);
    const int64_t end = job.prefix[ray];
    int64_t row = ray == first_ray + lane_index() ? job.first_row(ray) : end;
    SampleJob::March<Real> march(job, ray);
    for (;;) {
      const Found own{row, march.next_run(end - row), march.times()};
      row += own.run.size();
      unsigned lanes = ballot(own.run.size() > 0);
      if (lanes == 0) break;
      while (lanes != 0) {
        const int lane = take_bit(lanes);
        const Found found = from_lane(own, lane);
        for (int i = lane_index(); i < found.run.size(); i += kWarpSize) {
          job.write(found.row + i, first_ray + lane, found.times, found.run.begin + i);
        }
      }
    }
  });
}

}  // namespace

cudaError_t launch_near_far(const Gpu& gpu, const NearFarJob& job) {
  return launch_each(gpu, job, job.rays.count, job.rays.is_double);
}

cudaError_t launch_count_samples(const Gpu& gpu, const SampleJob& job) {
  return launch_each(gpu, job, job.rays.count, job.rays.is_double);
}

cudaError_t launch_write_samples(const Gpu& gpu, const SampleJob& job) {
  return launch_by_warp(
      job.rays.is_double ? write_samples_kernel<double> : write_samples_kernel<float>, gpu, job,
      ceil_div(job.rays.count, kWarpSize));
}

cudaError_t launch_place_samples(const Gpu& gpu, const PlaceJob& job) {
  return launch_each(gpu, job, job.count, job.is_double);
}

}  // namespace sceneops::grid_ops::reconstruction::cuda
