#include "ops/grid/reconstruction/cpu/each.h"
#include "ops/grid/reconstruction/kernels.h"

namespace sceneops::grid_ops::reconstruction {

template <>
void CpuKernels::occupy(c10::Device /*device*/, const OccupancyJob& job) {
  Occupancy& occupancy = *job.occupancy;
  std::memset(&occupancy, 0, sizeof(occupancy));
  for (int index = 0; index < job.volume.table.capacity; ++index) {
    if (!job.volume.is_live(index)) continue;
    const BlockPlace place = job.volume.place_of(index);
    const uint32_t bit = Occupancy::bit_of(place);
    occupancy.words[bit / Occupancy::kWordBits] |= 1U << bit % Occupancy::kWordBits;
    for (int limit = 0; limit < Occupancy::kLimits; ++limit) {
      occupancy.limits[limit] = max(occupancy.limits[limit], Occupancy::limit_of(place, limit));
    }
  }
}

template <>
void CpuKernels::find_near_far(c10::Device /*device*/, const NearFarJob& job) {
  cpu::run_each(job, job.rays.count, job.rays.is_double);
}

template <>
void CpuKernels::count_samples(c10::Device /*device*/, const SampleJob& job) {
  cpu::run_each(job, job.rays.count, job.rays.is_double);
}

template <>
void CpuKernels::write_samples(c10::Device /*device*/, const SampleJob& job) {
  cpu::for_each_item(job.rays.count, job.most_samples, job.rays.is_double,
                     [&]<class Real>(int64_t ray) { job.write_ray<Real>(ray, true); });
}

template <>
void CpuKernels::place_samples(c10::Device /*device*/, const PlaceJob& job) {
  cpu::run_each(job, job.count, job.is_double);
}

}  // namespace sceneops::grid_ops::reconstruction
