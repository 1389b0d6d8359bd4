// Orders points by the part of space that they lie in, with a counting sort. The rows that a part
// touches fit the L2 cache, so each then comes from memory about once, however often it is used.

#include "ops/common/cuda/threads.cuh"
#include "ops/grid/cuda/teams.cuh"

namespace sceneops::grid_ops::cuda {
namespace {

// A block has a thread for each part.
constexpr int kParts = 256;
constexpr int kPointsEach = 8;
constexpr int kTilePoints = kParts * kPointsEach;

struct OrderJob {
  Points points;
  float regions_per_unit;
  int* totals;
  int* placed;
  int* order;
  int shift;

  // Cubic regions are dealt out to the parts by a hash. Only speed depends on the result.
  __device__ __forceinline__ int part_of(int64_t point) const {
    uint32_t hash = 0;
    for (int64_t i = point * kAxes; i < (point + 1) * kAxes; ++i) {
      const float position = points.is_double ? static_cast<const double*>(points.data)[i]
                                              : static_cast<const float*>(points.data)[i];
      hash = (hash ^ hash >> 15) + __float2int_rd(position * regions_per_unit);
      hash *= 0x9e3779b9;
    }
    return hash >> shift;
  }
};

// A tile's points: each one's part, its rank there, and the number in the thread's own part.
struct Tile {
  __device__ __forceinline__ explicit Tile(const OrderJob& job) {
    __shared__ int counts[kParts];
    counts[threadIdx.x] = 0;
#pragma unroll
    for (int i = 0; i < kPointsEach; ++i) {
      parts[i] = point(i) < job.points.count ? job.part_of(point(i)) : -1;
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kPointsEach; ++i) {
      ranks[i] = parts[i] >= 0 ? atomicAdd(&counts[parts[i]], 1) : 0;
    }
    __syncthreads();
    count = counts[threadIdx.x];
  }

  __device__ __forceinline__ static int64_t point(int i) {
    return int64_t{blockIdx.x} * kTilePoints + i * kParts + threadIdx.x;
  }

  int parts[kPointsEach];
  int ranks[kPointsEach];
  int count;
};

__global__ void __launch_bounds__(kParts) count_kernel(const OrderJob job) {
  if (const int count = Tile(job).count; count > 0) atomicAdd(&job.totals[threadIdx.x], count);
}

__global__ void __launch_bounds__(kParts) place_kernel(const OrderJob job) {
  __shared__ int totals[kParts];
  __shared__ int starts[kParts];
  totals[threadIdx.x] = job.totals[threadIdx.x];
  const Tile tile(job);
  if (tile.count > 0) {
    int start = atomicAdd(&job.placed[threadIdx.x], tile.count);
    for (unsigned part = 0; part < threadIdx.x; ++part) start += totals[part];
    starts[threadIdx.x] = start;
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kPointsEach; ++i) {
    if (tile.parts[i] < 0) continue;
    job.order[starts[tile.parts[i]] + tile.ranks[i]] = static_cast<int>(Tile::point(i));
  }
}

}  // namespace

cudaError_t order_points(const Gpu& gpu, const Points& points, int* order, Carver& memory) {
  const double kRegionCells = knob("REGION", 16);
  int* const counters = memory.take<int>(2 * kParts);
  if (memory.is_only_counting()) return cudaSuccess;
  const OrderJob job{points,   static_cast<float>(1 / (kRegionCells * points.cell_size.wide)),
                     counters, counters + kParts,
                     order,    32 - knob("BITS", 6)};
  const auto tiles = static_cast<unsigned>(ceil_div(points.count, kTilePoints));
  cudaError_t status = cudaMemsetAsync(counters, 0, 2 * kParts * sizeof(int), gpu.stream);
  if (status == cudaSuccess) status = launch(count_kernel, gpu, tiles, kParts, 0, job);
  return status == cudaSuccess ? launch(place_kernel, gpu, tiles, kParts, 0, job) : status;
}

}  // namespace sceneops::grid_ops::cuda
