#include "ops/grid/reconstruction/cuda/each.cuh"
#include "ops/grid/reconstruction/cuda/launchers.h"

namespace sceneops::grid_ops::reconstruction::cuda {
namespace {

__global__ void __launch_bounds__(kItemThreads) occupy_kernel(const Items<OccupancyJob> items) {
  const Volume& volume = items.job.volume;
  Occupancy& occupancy = *items.job.occupancy;
  items.by_warp([&](int64_t group) {
    const int64_t index = group * kWarpSize + lane_index();
    const bool is_live = index < volume.table.capacity && volume.is_live(static_cast<int>(index));
    if (ballot(is_live) == 0) return;
    const BlockPlace place = volume.place_of(is_live ? static_cast<int>(index) : 0);
    const uint32_t bit = Occupancy::bit_of(place);
    if (is_live)
      atomicOr(&occupancy.words[bit / Occupancy::kWordBits], 1U << bit % Occupancy::kWordBits);
#pragma unroll
    for (int limit = 0; limit < Occupancy::kLimits; ++limit) {
      unsigned long long most = is_live ? Occupancy::limit_of(place, limit) : 0;
      for (int step = 1; step < kWarpSize; step *= 2) {
        most = greater(most, __shfl_xor_sync(kWholeWarp, most, step));
      }
      if (lane_index() == 0)
        atomicMax(reinterpret_cast<unsigned long long*>(&occupancy.limits[limit]), most);
    }
  });
}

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

cudaError_t launch_occupy(const Gpu& gpu, const OccupancyJob& job) {
  const cudaError_t status = cudaMemsetAsync(job.occupancy, 0, sizeof(Occupancy), gpu.stream);
  if (status != cudaSuccess) return status;
  return launch_by_warp(occupy_kernel, gpu, job,
                        ceil_div(int64_t{job.volume.table.capacity}, kWarpSize));
}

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
