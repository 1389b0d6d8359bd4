// The nearest neighbour by brute force, for float32. Each distance is computed once, and serves
// both directions.
//
// A thread holds 8 consecutive points of one side in registers, and streams the other side past
// them. Tracking indices would cost as much as the arithmetic, so each point records only its
// minimum distance and the first group of 8 points that has it. A second kernel finds the index in
// the group.

#include "ops/chamfer/cuda/distance_bits.cuh"
#include "ops/chamfer/cuda/searches.h"
#include "ops/common/divider.h"

namespace sceneops::chamfer_ops::cuda {
namespace {

constexpr int kGroup = 8;
constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kTilePoints = kGroup * kWarpSize;  // The held points of a block.

// A distance's bits above a group's number, so that atomicMin gives ties to the first group.
using Best = unsigned long long;

struct TiledParams {
  SearchParams search;  // The queries are held, and the targets streamed.
  Best* held_bests;
  Best* streamed_bests;
  Divider tiles;
  Divider slabs;
  int slab_points;  // The streamed points of a block.

  // Within a tile, the lanes' entries are adjacent, so that their atomics coalesce.
  __device__ __forceinline__ Best* held_best(int64_t cloud, int point) const {
    const int tile = point / kTilePoints;
    return held_bests + (cloud * tiles.divisor() + tile) * kTilePoints +
           point % kGroup * kWarpSize + point / kGroup % kWarpSize;
  }

  __device__ __forceinline__ Best* streamed_best(int64_t cloud, int point) const {
    return streamed_bests + cloud * search.targets.size + point;
  }
};

__device__ __forceinline__ void update_best(Best* best, unsigned distance, int group) {
  atomicMin(best, Best{distance} << 32 | static_cast<unsigned>(group));
}

// Points are padded to kDims with zeros, which change no bit. Points past a cloud's length are NaN,
// and lose every tie by their index.
template <int kDims, int kNorm>
class TileSearch {
 public:
  struct Shared {
    alignas(16) float held[kDims][kTilePoints];
    alignas(16) float streamed[kWarps][kDims][kWarpSize];
    // Each lane's minimum distance to each streamed point. The padding avoids bank conflicts.
    alignas(16) unsigned nearest[kWarps][kWarpSize][kWarpSize + 4];
  };

  __device__ __forceinline__ TileSearch(const TiledParams& params, Shared& shared, int cloud)
      : params_(params),
        shared_(shared),
        cloud_(cloud),
        dims_(static_cast<int>(params.search.dims)) {}

  __device__ __forceinline__ void run(Span held, Span streamed) {
    int first = streamed.begin + warp_index() * kWarpSize;
    float next[kDims];
    load(params_.search.targets, first + lane_index(), streamed.end, next);
    hold(held);
    for (; first < streamed.end; first += kThreads) {
#pragma unroll
      for (int axis = 0; axis < kDims; ++axis) {
        shared_.streamed[warp_index()][axis][lane_index()] = next[axis];
      }
      __syncwarp();
      load(params_.search.targets, first + kThreads + lane_index(), streamed.end, next);
#pragma unroll 1
      for (int offset = 0; offset < kWarpSize; offset += kGroup) {
        test_group(offset, (first + offset) / kGroup);
      }
      __syncwarp();
      if (first + lane_index() < streamed.end) finish_streamed(first + lane_index(), held.begin);
    }
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      const int point = held.begin + lane_index() * kGroup + i;
      if (point < held.end) update_best(params_.held_best(cloud_, point), nearest_[i], groups_[i]);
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
      load(params_.search.queries, held.begin + i, held.end, values);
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
      nearest_[i] = kNoDistance;
      groups_[i] = 0;
    }
  }

  __device__ __forceinline__ void test_group(int offset, int group) {
    unsigned nearest[kGroup];
#pragma unroll
    for (int i = 0; i < kGroup; ++i) nearest[i] = nearest_[i];
#pragma unroll
    for (int quad = 0; quad < kGroup; quad += 4) {
      Float4 points[kDims];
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
          shared_.nearest[warp_index()][offset + quad + pair + j][lane_index()] =
              min3(min3(row[0], row[1], row[2]), min3(row[3], row[4], row[5]), min(row[6], row[7]));
        }
#pragma unroll
        for (int i = 0; i < kGroup; ++i) {
          nearest[i] = min3(nearest[i], distances[0][i], distances[1][i]);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      if (nearest[i] != nearest_[i]) groups_[i] = group;
      nearest_[i] = nearest[i];
    }
  }

  // Each lane reduces the warp's distances to one streamed point.
  __device__ __forceinline__ void finish_streamed(int point, int first_held) const {
    const auto row = load_vector<kWarpSize>(shared_.nearest[warp_index()][lane_index()]);
    unsigned nearest = kNoDistance;
#pragma unroll
    for (int i = 0; i < kWarpSize; i += 2) nearest = min3(nearest, row[i], row[i + 1]);
    int first = kWarpSize - 1;
#pragma unroll
    for (int i = kWarpSize - 2; i >= 0; --i) first = row[i] == nearest ? i : first;
    update_best(params_.streamed_best(cloud_, point), nearest, first_held / kGroup + first);
  }

  const TiledParams& params_;
  Shared& shared_;
  int cloud_;
  int dims_;
  Vector<float, kGroup> held_[kDims];
  unsigned nearest_[kGroup];
  int groups_[kGroup];
};

template <int kDims, int kNorm>
__global__ void __launch_bounds__(kThreads) tiled_kernel(const TiledParams params) {
  __shared__ typename TileSearch<kDims, kNorm>::Shared shared;
  int cloud = blockIdx.x;
  const int first_streamed = params.slabs.divmod(cloud) * params.slab_points;
  const int first_held = params.tiles.divmod(cloud) * kTilePoints;
  const Span held{first_held, min(first_held + kTilePoints, params.search.queries.length(cloud))};
  const Span streamed{first_streamed, min(first_streamed + params.slab_points,
                                          params.search.targets.length(cloud))};
  if (held.size() > 0 && streamed.size() > 0) {
    TileSearch<kDims, kNorm>(params, shared, cloud).run(held, streamed);
  }
}

struct ResolveParams {
  TiledParams tiled;
  Divider points;  // Of both clouds of a pair.
};

constexpr int kResolveThreads = 256;

// Eight lanes recompute the distances to a point's best group, and the first that matches writes.
template <int kDims, int kNorm>
__global__ void __launch_bounds__(kResolveThreads) resolve_kernel(const ResolveParams params) {
  const SearchParams& search = params.tiled.search;
  int cloud = static_cast<int>(thread_in_grid() / kGroup);
  int point = params.points.divmod(cloud);
  const bool is_held = point < search.queries.size;
  if (!is_held) point -= search.queries.size;
  const Side own = is_held ? search.queries : search.targets;
  const Side other = is_held ? search.targets : search.queries;

  Neighbour<float> found{};
  bool is_match = false;
  if (cloud < search.batch && own.distances && point < own.length(cloud) &&
      other.length(cloud) > 0) {
    const Best best = *(is_held ? params.tiled.held_best(cloud, point)
                                : params.tiled.streamed_best(cloud, point));
    found = {key_of(from_bits<float>(best >> 32)),
             static_cast<int>(static_cast<unsigned>(best) * kGroup + threadIdx.x % kGroup)};
    if (found.index < other.length(cloud)) {
      const float* const a = own.point<float>(cloud, point, search.dims);
      const float* const b = other.point<float>(cloud, found.index, search.dims);
      is_match = found.key == key_of(from_bits<float>(distance_bits<kNorm, kDims>(
                                  [&](int axis) { return axis < search.dims ? a[axis] : 0; },
                                  [&](int axis) { return axis < search.dims ? b[axis] : 0; })));
    }
  }
  const unsigned own_lanes = ((1U << kGroup) - 1) << (lane_index() & -kGroup);
  const unsigned matches = ballot(is_match) & own_lanes;
  if (is_match && lanes_before(matches) == 0) own.write(int64_t{cloud} * own.size + point, found);
}

template <int kDims, int kNorm>
void launch_both(const Gpu& gpu, const TiledParams& params) {
  const SearchParams& search = params.search;
  launch(tiled_kernel<kDims, kNorm>, gpu,
         search.batch * params.tiles.divisor() * params.slabs.divisor(), kThreads, 0, params);
  const int points = search.queries.size + search.targets.size;
  launch(resolve_kernel<kDims, kNorm>, gpu,
         ceil_div(int64_t{search.batch} * points * kGroup, kResolveThreads), kResolveThreads, 0,
         ResolveParams{params, Divider(points)});
}

template <int kNorm>
auto launcher_for(int64_t dims) {
  return dims <= 2   ? launch_both<2, kNorm>
         : dims == 3 ? launch_both<3, kNorm>
         : dims <= 5 ? launch_both<5, kNorm>
         : dims == 6 ? launch_both<6, kNorm>
                     : launch_both<kMaxTiledDims, kNorm>;
}

int64_t padded_pairs(const SearchParams& search) {
  return round_up(int64_t{search.queries.size}, kTilePoints) *
         round_up(int64_t{search.targets.size}, kWarpSize);
}

}  // namespace

void nearest_by_tiles(const Gpu& gpu, const SearchParams& given) {
  const SearchParams search =
      padded_pairs(given.reversed()) < padded_pairs(given) ? given.reversed() : given;
  const int tiles = ceil_div(search.queries.size, kTilePoints);
  const int64_t all_tiles = int64_t{search.batch} * tiles;
  const int64_t held_bests = all_tiles * kTilePoints;
  const int64_t best_count = held_bests + int64_t{search.batch} * search.targets.size;
  const DeviceBuffer<Best> bests(best_count);

  // Long slabs amortise a block's first loads and last atomics, and many blocks balance the GPU. So
  // aim for a few whole waves of blocks, but at least one block for each tile.
  constexpr int kBlocksPerMultiprocessor = 8;
  constexpr int kMaxWaves = 8;
  const int64_t wave = int64_t{gpu.multiprocessors} * kBlocksPerMultiprocessor;
  const int64_t work = all_tiles * search.targets.size;
  constexpr int kLongSlab = 1024;
  const int64_t blocks = wave * min<int64_t>(ceil_div(work, wave * kLongSlab), kMaxWaves);
  const auto slab_points = static_cast<int>(
      round_up(min<int64_t>(ceil_div(work, blocks), search.targets.size), kThreads));
  const int slabs = ceil_div(search.targets.size, slab_points);
  const TiledParams params{search,         bests.get(),    bests.get() + held_bests,
                           Divider(tiles), Divider(slabs), slab_points};

  check(cudaMemsetAsync(bests.get(), 0xff, best_count * sizeof(Best), gpu.stream));
  (search.norm == 2 ? launcher_for<2>(search.dims) : launcher_for<1>(search.dims))(gpu, params);
}

}  // namespace sceneops::chamfer_ops::cuda
