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
        most = max(most, __shfl_xor_sync(kFullMask, most, step));
      }
      if (lane_index() == 0)
        atomicMax(reinterpret_cast<unsigned long long*>(&occupancy.limits[limit]), most);
    }
  });
}

// A warp takes 32 rays, whose rows lie together. Neighbouring lanes write neighbouring rows of the
// kept segments, and then each lane writes the rest of one ray.
template <class Real>
__global__ void __launch_bounds__(kItemThreads) write_samples_kernel(const Items<SampleJob> items) {
  const SampleJob& job = items.job;
  items.by_warp([&](int64_t group) {
    const int64_t first_ray = group * kWarpSize;
    const int64_t last_ray = min<int64_t>(first_ray + kWarpSize, job.rays.count) - 1;
    const int64_t end = job.prefix[last_ray];
    for (int64_t row = job.first_row(first_ray) + lane_index(); row < end; row += kWarpSize) {
      int64_t ray = first_ray;
#pragma unroll
      for (int step = kWarpSize / 2; step > 0; step /= 2) {
        ray += job.prefix[min<int64_t>(ray + step - 1, last_ray)] <= row ? step : 0;
      }
      auto k = static_cast<int>(row - job.first_row(ray));
      for (int number = 0; number < SampleJob::kKeptSegments; ++number) {
        const Segment<Real> segment = job.kept<Real>(ray, number);
        if (k < segment.count) {
          job.write(row, ray, segment, k);
          break;
        }
        k -= segment.count;
      }
    }
    if (first_ray + lane_index() <= last_ray) job.write_ray<Real>(first_ray + lane_index(), false);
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
