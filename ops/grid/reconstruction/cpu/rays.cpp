// The ray and sampling kernels on the CPU: parallel loops over the code that both devices share.

#include <cstring>

#include "ops/common/cpu/parallel.h"
#include "ops/grid/reconstruction/kernels.h"

namespace sceneops::grid_ops {
namespace {

template <class Params>
void run_each(Cpu cpu, const Params& params, int64_t count, Dtype dtype) {
  constexpr int64_t kItemCost = 256;
  dispatch_opmath(dtype, [&]<class Real>(Real) {
    for_each_item(cpu, count, kItemCost, [&](int64_t item) { params.template run<Real>(item); });
  });
}

void build_occupancy(const OccupancyParams& params) {
  Occupancy& occupancy = *params.occupancy;
  std::memset(&occupancy, 0, sizeof(occupancy));
  for (int index = 0; index < params.volume.table.capacity; ++index) {
    if (!params.volume.is_live(index)) continue;
    const BlockCoord coord = params.volume.coord_of(index);
    const uint32_t bit = Occupancy::bit_of(coord);
    occupancy.words[bit / Occupancy::kWordBits] |= 1U << bit % Occupancy::kWordBits;
    for (int limit = 0; limit < Occupancy::kLimits; ++limit) {
      occupancy.limits[limit] = max(occupancy.limits[limit], Occupancy::limit_of(coord, limit));
    }
  }
}

}  // namespace

void find_near_far(Cpu cpu, const NearFarParams& params) {
  build_occupancy(params);
  run_each(cpu, params, params.rays.count, params.rays.dtype);
}

void count_samples(Cpu cpu, const RaySampleParams& params) {
  build_occupancy(params);
  run_each(cpu, params, params.rays.count, params.rays.dtype);
}

void write_samples(Cpu cpu, const RaySampleParams& params) {
  dispatch_opmath(params.rays.dtype, [&]<class Real>(Real) {
    for_each_item(cpu, params.rays.count, params.max_samples,
                  [&](int64_t ray) { params.write_ray<Real>(ray, /*with_kept=*/true); });
  });
}

void place_samples(Cpu cpu, const PlaceSamplesParams& params) {
  run_each(cpu, params, params.count, params.dtype);
}

}  // namespace sceneops::grid_ops
