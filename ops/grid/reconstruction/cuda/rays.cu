// The ray and sampling kernels on CUDA. A thread takes one ray or one sample, except where noted.

#include "ops/common/cuda/for_each.cuh"
#include "ops/grid/reconstruction/kernels.h"

namespace sceneops::grid_ops {
namespace {

constexpr int kThreads = 128;

template <class Real, class Params>
struct RunItem : Params {
  __device__ __forceinline__ void operator()(int64_t item) const { this->template run<Real>(item); }
};

template <class Params>
void run_each(const Gpu& gpu, const Params& params, int64_t count, Dtype dtype) {
  dispatch_opmath(dtype, [&]<class Real>(Real) {
    for_each_item<kThreads>(gpu, count, RunItem<Real, Params>{params});
  });
}

// A warp takes 32 blocks, and reduces their bounding box before its atomics.
struct BuildOccupancy : OccupancyParams {
  __device__ __forceinline__ void operator()(int64_t group) const {
    const int64_t index = group * kWarpSize + lane_index();
    const bool is_live = index < volume.table.capacity && volume.is_live(static_cast<int>(index));
    if (ballot(is_live) == 0) return;
    const BlockCoord coord = volume.coord_of(is_live ? static_cast<int>(index) : 0);
    const uint32_t bit = Occupancy::bit_of(coord);
    if (is_live)
      atomicOr(&occupancy->words[bit / Occupancy::kWordBits], 1U << bit % Occupancy::kWordBits);
#pragma unroll
    for (int limit = 0; limit < Occupancy::kLimits; ++limit) {
      unsigned long long most = is_live ? Occupancy::limit_of(coord, limit) : 0;
      for (int step = 1; step < kWarpSize; step *= 2) {
        most = max(most, __shfl_xor_sync(kFullMask, most, step));
      }
      if (lane_index() == 0)
        atomicMax(reinterpret_cast<unsigned long long*>(&occupancy->limits[limit]), most);
    }
  }
};

void build_occupancy(const Gpu& gpu, const OccupancyParams& params) {
  check(cudaMemsetAsync(params.occupancy, 0, sizeof(Occupancy), gpu.stream));
  const int64_t warps = ceil_div(int64_t{params.volume.table.capacity}, kWarpSize);
  for_each_item_by_warp<kThreads>(gpu, warps, BuildOccupancy{params});
}

// A warp takes 32 rays, whose rows are consecutive. The kept segments are written coalesced, a row
// for each lane, which finds its ray by binary search. Then each lane writes the rest of one ray.
template <class Real>
struct WriteSamples : RaySampleParams {
  __device__ __forceinline__ void operator()(int64_t group) const {
    const int64_t first_ray = group * kWarpSize;
    const int64_t last_ray = min<int64_t>(first_ray + kWarpSize, rays.count) - 1;
    const int64_t end = prefix[last_ray];
    for (int64_t row = first_row(first_ray) + lane_index(); row < end; row += kWarpSize) {
      int64_t ray = first_ray;
#pragma unroll
      for (int step = kWarpSize / 2; step > 0; step /= 2) {
        ray += prefix[min<int64_t>(ray + step - 1, last_ray)] <= row ? step : 0;
      }
      auto k = static_cast<int>(row - first_row(ray));
      for (int number = 0; number < kKeptSegments; ++number) {
        const Segment<Real> segment = kept<Real>(ray, number);
        if (k < segment.count) {
          write(row, ray, segment, k);
          break;
        }
        k -= segment.count;
      }
    }
    if (first_ray + lane_index() <= last_ray) write_ray<Real>(first_ray + lane_index(), false);
  }
};

}  // namespace

void find_near_far(const Gpu& gpu, const NearFarParams& params) {
  build_occupancy(gpu, params);
  run_each(gpu, params, params.rays.count, params.rays.dtype);
}

void count_samples(const Gpu& gpu, const RaySampleParams& params) {
  build_occupancy(gpu, params);
  run_each(gpu, params, params.rays.count, params.rays.dtype);
}

void write_samples(const Gpu& gpu, const RaySampleParams& params) {
  const int64_t warps = ceil_div(params.rays.count, kWarpSize);
  dispatch_opmath(params.rays.dtype, [&]<class Real>(Real) {
    for_each_item_by_warp<kThreads>(gpu, warps, WriteSamples<Real>{params});
  });
}

void place_samples(const Gpu& gpu, const PlaceSamplesParams& params) {
  run_each(gpu, params, params.count, params.dtype);
}

}  // namespace sceneops::grid_ops
