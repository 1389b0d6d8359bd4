// Meets every pair once, and serves both directions.
//
// A thread holds 8 consecutive points of one side, and streams the other side past them. Tracking
// indices would cost as much as the arithmetic, so each point learns only its least distance and
// the first group of 8 that has it. A second kernel finds the index within the group.

#include "ops/chamfer/cuda/launchers.h"
#include "ops/chamfer/cuda/least.cuh"
#include "ops/common/divider.h"

namespace sceneops::chamfer_ops::cuda {
namespace {

constexpr int kGroup = 8;
constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;
static_assert(kTilePoints == kGroup * kWarpSize);

// A distance's bits above a group's number, so that the least is also the first.
using Claim = unsigned long long;

struct TiledJob {
  Problem problem;  // The queries are held, and the targets streamed.
  Claim* held_claims;
  Claim* streamed_claims;
  Divider tiles;
  Divider slabs;
  int slab_points;

  // Within a tile the lanes' claims are adjacent, so that their atomics travel together.
  __device__ __forceinline__ Claim* held_claim(int64_t cloud, int point) const {
    const int tile = point / kTilePoints;
    return held_claims + (cloud * tiles.divisor() + tile) * kTilePoints +
           point % kGroup * kWarpSize + point / kGroup % kWarpSize;
  }

  __device__ __forceinline__ Claim* streamed_claim(int64_t cloud, int point) const {
    return streamed_claims + cloud * problem.targets.size + point;
  }
};

__device__ __forceinline__ void stake(Claim* claim, unsigned distance, int group) {
  atomicMin(claim, Claim{distance} << 32 | static_cast<unsigned>(group));
}

// Dimensions past the problem's are zeros, which change no bit. Points past a cloud's length are
// NaN, and lose every tie by their index.
template <int kDims, int kNorm>
class TileSweep {
 public:
  struct Shared {
    alignas(16) float held[kDims][kTilePoints];
    alignas(16) float streamed[kWarps][kDims][kWarpSize];
    // For each streamed point, each lane's least distance. The pitch spreads rows over the banks.
    alignas(16) unsigned least[kWarps][kWarpSize][kWarpSize + 4];
  };

  __device__ __forceinline__ TileSweep(const TiledJob& job, Shared& shared, int cloud)
      : job_(job), shared_(shared), cloud_(cloud), dims_(static_cast<int>(job.problem.dims)) {}

  __device__ __forceinline__ void run(Span held, Span streamed) {
    int first = streamed.begin + warp_index() * kWarpSize;
    float next[kDims];
    load(job_.problem.targets, first + lane_index(), streamed.end, next);
    hold(held);
    for (; first < streamed.end; first += kThreads) {
#pragma unroll
      for (int axis = 0; axis < kDims; ++axis) {
        shared_.streamed[warp_index()][axis][lane_index()] = next[axis];
      }
      __syncwarp();
      load(job_.problem.targets, first + kThreads + lane_index(), streamed.end, next);
#pragma unroll 1
      for (int offset = 0; offset < kWarpSize; offset += kGroup) {
        meet_group(offset, (first + offset) / kGroup);
      }
      __syncwarp();
      if (first + lane_index() < streamed.end) finish_streamed(first + lane_index(), held.begin);
    }
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      const int point = held.begin + lane_index() * kGroup + i;
      if (point < held.end) stake(job_.held_claim(cloud_, point), least_[i], groups_[i]);
    }
  }

 private:
  __device__ __forceinline__ void load(const Side& side, int point, int end,
                                       float (&values)[kDims]) const {
    const float* const source = side.point<float>(cloud_, point, dims_);
#pragma unroll
    for (int axis = 0; axis < kDims; ++axis) {
      values[axis] = point >= end ? NAN : axis < dims_ ? source[axis] : 0;
    }
  }

  __device__ __forceinline__ void hold(Span held) {
#pragma unroll
    for (int turn = 0; turn < kTilePoints / kThreads; ++turn) {
      const int i = turn * kThreads + threadIdx.x;
      float values[kDims];
      load(job_.problem.queries, held.begin + i, held.end, values);
#pragma unroll
      for (int axis = 0; axis < kDims; ++axis) shared_.held[axis][i] = values[axis];
    }
    __syncthreads();
#pragma unroll
    for (int axis = 0; axis < kDims; ++axis) {
      held_[axis] = load_vector<kGroup>(shared_.held[axis] + lane_index() * kGroup);
    }
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      least_[i] = kNoDistance;
      groups_[i] = 0;
    }
  }

  __device__ __forceinline__ void meet_group(int offset, int group) {
    unsigned least[kGroup];
#pragma unroll
    for (int i = 0; i < kGroup; ++i) least[i] = least_[i];
#pragma unroll
    for (int quad = 0; quad < kGroup; quad += 4) {
      Quad points[kDims];
#pragma unroll
      for (int axis = 0; axis < kDims; ++axis) {
        points[axis] = load_vector<4>(shared_.streamed[warp_index()][axis] + offset + quad);
      }
#pragma unroll
      for (int pair = 0; pair < 4; pair += 2) {
        unsigned distances[2][kGroup];
#pragma unroll
        for (int j = 0; j < 2; ++j) {
          unsigned(&row)[kGroup] = distances[j];
#pragma unroll
          for (int i = 0; i < kGroup; ++i) {
            row[i] = distance_bits<kNorm, kDims>([&](int axis) { return held_[axis][i]; },
                                                 [&](int axis) { return points[axis][pair + j]; });
          }
          shared_.least[warp_index()][offset + quad + pair + j][lane_index()] =
              least_of(least_of(row[0], row[1], row[2]), least_of(row[3], row[4], row[5]),
                       min(row[6], row[7]));
        }
#pragma unroll
        for (int i = 0; i < kGroup; ++i) {
          least[i] = least_of(least[i], distances[0][i], distances[1][i]);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      if (least[i] != least_[i]) groups_[i] = group;
      least_[i] = least[i];
    }
  }

  // Here a lane is a streamed point.
  __device__ __forceinline__ void finish_streamed(int point, int first_held) const {
    const auto row = load_vector<kWarpSize>(shared_.least[warp_index()][lane_index()]);
    unsigned least = kNoDistance;
#pragma unroll
    for (int i = 0; i < kWarpSize; i += 2) least = least_of(least, row[i], row[i + 1]);
    int first = kWarpSize - 1;
#pragma unroll
    for (int i = kWarpSize - 2; i >= 0; --i) first = row[i] == least ? i : first;
    stake(job_.streamed_claim(cloud_, point), least, first_held / kGroup + first);
  }

  const TiledJob& job_;
  Shared& shared_;
  int cloud_;
  int dims_;
  Vector<float, kGroup> held_[kDims];
  unsigned least_[kGroup];
  int groups_[kGroup];
};

template <int kDims, int kNorm>
__global__ void __launch_bounds__(kThreads) tiled_kernel(const TiledJob job) {
  __shared__ typename TileSweep<kDims, kNorm>::Shared shared;
  int cloud = blockIdx.x;
  const int first_streamed = job.slabs.divmod(cloud) * job.slab_points;
  const int first_held = job.tiles.divmod(cloud) * kTilePoints;
  const Span held{first_held, min(first_held + kTilePoints, job.problem.queries.length(cloud))};
  const Span streamed{first_streamed,
                      min(first_streamed + job.slab_points, job.problem.targets.length(cloud))};
  if (held.size() > 0 && streamed.size() > 0) {
    TileSweep<kDims, kNorm>(job, shared, cloud).run(held, streamed);
  }
}

struct ResolveJob {
  TiledJob tiled;
  Divider points;  // Of both sides of a pair.
};

constexpr int kResolveThreads = 256;

// Eight lanes for each point.
template <int kDims, int kNorm>
__global__ void __launch_bounds__(kResolveThreads) resolve_kernel(const ResolveJob job) {
  const Problem& problem = job.tiled.problem;
  int cloud = static_cast<int>(thread_in_grid() / kGroup);
  int point = job.points.divmod(cloud);
  const bool is_held = point < problem.queries.size;
  if (!is_held) point -= problem.queries.size;
  const Side own = is_held ? problem.queries : problem.targets;
  const Side other = is_held ? problem.targets : problem.queries;

  Neighbour<float> found{};
  bool is_match = false;
  if (cloud < problem.batch && own.distances && point < own.length(cloud) &&
      other.length(cloud) > 0) {
    const Claim claim =
        *(is_held ? job.tiled.held_claim(cloud, point) : job.tiled.streamed_claim(cloud, point));
    found = {key_of(from_bits<float>(claim >> 32)),
             static_cast<int>(static_cast<unsigned>(claim) * kGroup + threadIdx.x % kGroup)};
    if (found.index < other.length(cloud)) {
      const float* const a = own.point<float>(cloud, point, problem.dims);
      const float* const b = other.point<float>(cloud, found.index, problem.dims);
      is_match = found.key == key_of(from_bits<float>(distance_bits<kNorm, kDims>(
                                  [&](int axis) { return axis < problem.dims ? a[axis] : 0; },
                                  [&](int axis) { return axis < problem.dims ? b[axis] : 0; })));
    }
  }
  const unsigned own_lanes = ((1U << kGroup) - 1) << (lane_index() & -kGroup);
  const unsigned matches = ballot(is_match) & own_lanes;
  if (is_match && lanes_before(matches) == 0) own.write(int64_t{cloud} * own.size + point, found);
}

template <int kDims, int kNorm>
cudaError_t launch_both(const Gpu& gpu, const TiledJob& job) {
  const Problem& problem = job.problem;
  const cudaError_t met =
      launch(tiled_kernel<kDims, kNorm>, gpu,
             problem.batch * job.tiles.divisor() * job.slabs.divisor(), kThreads, 0, job);
  if (met != cudaSuccess) return met;
  const int points = problem.queries.size + problem.targets.size;
  return launch(resolve_kernel<kDims, kNorm>, gpu,
                ceil_div(int64_t{problem.batch} * points * kGroup, kResolveThreads),
                kResolveThreads, 0, ResolveJob{job, Divider(points)});
}

template <int kNorm>
auto launcher_for(int64_t dims) {
  return dims <= 2   ? launch_both<2, kNorm>
         : dims == 3 ? launch_both<3, kNorm>
         : dims <= 5 ? launch_both<5, kNorm>
         : dims == 6 ? launch_both<6, kNorm>
                     : launch_both<kMaxTiledDims, kNorm>;
}

int64_t padded_pairs(const Problem& problem) {
  return round_up(int64_t{problem.queries.size}, kTilePoints) *
         round_up(int64_t{problem.targets.size}, kWarpSize);
}

}  // namespace

cudaError_t launch_tiled(const Gpu& gpu, const Problem& given, Workspace& memory) {
  const Problem problem =
      padded_pairs(given.reversed()) < padded_pairs(given) ? given.reversed() : given;
  const int tiles = ceil_div(problem.queries.size, kTilePoints);
  const int64_t all_tiles = int64_t{problem.batch} * tiles;
  const int64_t held_claims = all_tiles * kTilePoints;
  const int64_t claim_count = held_claims + int64_t{problem.batch} * problem.targets.size;
  Claim* const claims = memory.take<Claim>(claim_count);
  if (memory.is_sizing()) return cudaSuccess;

  // Long slabs spread a block's first loads and last atomics; enough of them balance the GPU.
  // Blocks then number about that many, or one for each tile.
  constexpr int kBlocksPerMultiprocessor = 8;
  constexpr int kMostWaves = 8;
  const int64_t wave = int64_t{gpu.multiprocessors} * kBlocksPerMultiprocessor;
  const int64_t work = all_tiles * problem.targets.size;
  constexpr int kLongSlab = 1024;
  const int64_t blocks = wave * min<int64_t>(ceil_div(work, wave * kLongSlab), kMostWaves);
  const auto slab_points = static_cast<int>(
      round_up(min<int64_t>(ceil_div(work, blocks), problem.targets.size), kThreads));
  const int slabs = ceil_div(problem.targets.size, slab_points);
  const TiledJob job{problem,        claims,         claims + held_claims,
                     Divider(tiles), Divider(slabs), slab_points};

  const cudaError_t cleared =
      cudaMemsetAsync(claims, 0xff, claim_count * sizeof(Claim), gpu.stream);
  if (cleared != cudaSuccess) return cleared;
  return (problem.norm == 2 ? launcher_for<2>(problem.dims) : launcher_for<1>(problem.dims))(gpu,
                                                                                             job);
}

}  // namespace sceneops::chamfer_ops::cuda
