// Farthest-point sampling. Each pick needs the one before, so a block takes a whole cloud, and what
// counts is the latency of a pick. It costs one barrier.

#include "ops/common/cuda/for_each.cuh"
#include "ops/common/cuda/vector.cuh"
#include "ops/common/spatial/cuda/traverse.cuh"
#include "ops/sampling/kernels.h"

namespace sceneops::sampling_ops {
namespace cuda {
namespace {

using namespace spatial::cuda;

constexpr int kPickWarps = 16;
constexpr int kPickThreads = kPickWarps * kWarpSize;

// Every lane gets the result.
template <class T>
__device__ __forceinline__ Farthest<T> warp_farthest(Farthest<T> own) {
  Gap<T> most;
  if constexpr (sizeof(T) == sizeof(float)) {
    most = warp_max(own.gap);
  } else {
    const unsigned high = warp_max(static_cast<unsigned>(own.gap >> 32));
    most =
        Gap<T>{high} << 32 | warp_max(own.gap >> 32 == high ? static_cast<unsigned>(own.gap) : 0);
  }
  return {most, static_cast<int>(warp_min(own.gap == most ? own.index : kNoPoint))};
}

// Makes the block's picks. update(pick, is_first) lowers the gaps of this warp's points, and gives
// all its lanes the farthest of them.
template <class T, class Update>
__device__ __forceinline__ void pick_each(const FarthestParams& params, Update update) {
  // A warp may write the next pick's entry while others still read this one's.
  __shared__ Farthest<T> of_warps[2][kPickWarps];
  const int64_t cloud = blockIdx.x;
  const int wanted = params.wanted(cloud);
  const int other = min<int>(lane_index(), blockDim.x / kWarpSize - 1);
  int64_t* const picks = params.picks + cloud * params.count;
  int rank = 1;
  for (int pick = 0; rank < wanted; ++rank) {
    const Farthest<T> own = update(pick, rank == 1);
    if (lane_index() == 0) of_warps[rank % 2][warp_index()] = own;
    __syncthreads();
    const Farthest<T> farthest = warp_farthest(of_warps[rank % 2][other]);
    if (farthest.gap == 0) break;
    pick = farthest.index;
    if (threadIdx.x == 0) picks[rank] = pick;
  }
  params.finish(cloud, rank, threadIdx.x, blockDim.x);
}

template <class T>
__device__ __forceinline__ Gap<T> first_gap_of(const Query<T>& point) {
  const auto& [x, y, z] = point.point;
  return first_gap<T>(is_finite_number(x) & is_finite_number(y) & is_finite_number(z));
}

// A small cloud stays in registers, and every pick visits all of it.
template <class T, int kHeld>
__global__ void __launch_bounds__(kPickThreads) held_kernel(const FarthestParams params) {
  const int dims = static_cast<int>(params.dims);
  const T* const cloud = params.point<T>(blockIdx.x, 0, dims);
  const int length = params.length(blockIdx.x);
  const int first = threadIdx.x * kHeld;
  Query<T> points[kHeld];
  Gap<T> gaps[kHeld];
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    points[i] =
        first + i < length ? Query<T>::at(cloud + (first + i) * dims, dims) : Query<T>{{NAN}};
    gaps[i] = first_gap_of(points[i]);
  }
  pick_each<T>(params, [&](int pick, bool /*is_first*/) {
    const Query<T> centre = Query<T>::at(cloud + pick * dims, dims);
    Gap<T> most = 0;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      gaps[i] = min(gaps[i], bits_of(centre.template distance<2>(points[i])));
      most = max(most, gaps[i]);
    }
    int slot = kHeld - 1;
#pragma unroll
    for (int i = kHeld - 2; i >= 0; --i) slot = gaps[i] == most ? i : slot;
    return warp_farthest<T>({most, first + slot});
  });
}

// A large cloud is sorted along a Hilbert curve and cut into buckets, whose bounding boxes stay in
// registers. A pick changes nothing in a box that is at least as far from it as the box's farthest
// point is from the earlier picks. A deeper hierarchy would skip more points, but each level costs
// a pick more time than those do.
constexpr int kLanePoints = 4;
constexpr int kStepLeaves = kLanePoints * kWarpSize / kFanOut;

template <class T>
struct BucketParams : FarthestParams {
  PointBvh<T> bvh;
  Gap<T>* gaps;       // For each place in a leaf. Only one thread ever has each.
  int bucket_leaves;  // A multiple of kStepLeaves.

  // Fills `gaps`.
  __device__ __forceinline__ void operator()(int64_t leaf) const {
    gaps[leaf * kFanOut + lane_index()] = first_gap_of(Query<T>::in(bvh.leaves[leaf]));
  }
};

template <class T>
__device__ __forceinline__ Farthest<T> farther(Farthest<T> a, Farthest<T> b) {
  return (a.gap > b.gap) | ((a.gap == b.gap) & (a.index < b.index)) ? a : b;
}

// The compiler would rather work a pointer out anew for each pick, which the pick must wait for.
template <class T>
__device__ __forceinline__ T* computed_once(T* pointer) {
  asm volatile("" : "+l"(pointer));
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

// A lane's share of a cloud: the same kLanePoints of every kStepLeaves-th leaf.
template <class T>
struct LaneShare {
  const T* coordinates;
  const int* indices;
  Gap<T>* gaps;
  int leaves;  // From its first one on.

  __device__ __forceinline__ Farthest<T> update(int leaf, const Query<T>& pick) const {
    if (leaf >= leaves) return {0, kNoPoint};
    const int64_t bytes = leaf * int64_t{sizeof(Leaf<T>)};
    Vector<T, kLanePoints> axes[kBvhDims];
#pragma unroll
    for (int axis = 0; axis < kBvhDims; ++axis) {
      axes[axis] = load_vector<kLanePoints>(advanced(coordinates, bytes) + axis * kFanOut);
    }
    const auto own = load_vector<kLanePoints>(advanced(indices, bytes));
    auto lowered = load_vector<kLanePoints>(gaps + leaf * kFanOut);
    Farthest<T> farthest{0, kNoPoint};
#pragma unroll
    for (int i = 0; i < kLanePoints; ++i) {
      const T distance = pick.template distance<2>({{axes[0][i], axes[1][i], axes[2][i]}});
      lowered[i] = min(lowered[i], bits_of(distance));
      farthest.gap = max(farthest.gap, lowered[i]);
    }
    store_vector(gaps + leaf * kFanOut, lowered);
#pragma unroll
    for (int i = 0; i < kLanePoints; ++i) {
      farthest.index = min(farthest.index, lowered[i] == farthest.gap ? own[i] : kNoPoint);
    }
    return farthest;
  }
};

// A thread holds kOwned buckets, and its warp updates them. Neighbouring buckets are in different
// warps, which so share the work of a pick.
template <class T, int kOwned>
__global__ void __launch_bounds__(kPickThreads, 1) bucket_kernel(const BucketParams<T> params) {
  const int64_t cloud = blockIdx.x;
  const int leaves = params.bvh.nodes_at(0);
  const int warp = uniform_warp_index();
  const auto first_leaf = [&](int slot, int lane) {
    return ((slot * kWarpSize + lane) * kPickWarps + warp) * params.bucket_leaves;
  };
  Node<T> bounds[kOwned];
  Farthest<T> owned[kOwned];
#pragma unroll
  for (int slot = 0; slot < kOwned; ++slot) {
    const int first = first_leaf(slot, lane_index());
    bounds[slot] = empty_node<T>();
    for (int leaf = first; leaf < min(first + params.bucket_leaves, leaves); ++leaf) {
      bounds[slot].box.include(params.bvh.nodes_of(cloud)[leaf].box);
    }
    owned[slot] = {first < leaves ? kUnvisited<T> : 0, kNoPoint};
  }

  const int offset = lane_index() * kLanePoints;
  const Leaf<T>* const leaf = params.bvh.leaves_of(cloud) + offset / kFanOut;
  const LaneShare<T> share{computed_once(leaf->coordinates[0] + offset % kFanOut),
                           computed_once(leaf->indices + offset % kFanOut),
                           computed_once(params.gaps + cloud * leaves * kFanOut + offset),
                           leaves - offset / kFanOut};
  const int dims = static_cast<int>(params.dims);
  const T* const points = computed_once(params.template point<T>(cloud, 0, dims));
  Farthest<T> of_warp{0, kNoPoint};
  pick_each<T>(params, [&](int index, bool /*is_first*/) {
    const Query<T> pick = Query<T>::at(points + index * dims, dims);
    unsigned near[kOwned];
    unsigned any = 0;
#pragma unroll
    for (int slot = 0; slot < kOwned; ++slot) {
      const Gap<T> bound = lower_bound<2>(bounds[slot], pick.point, pick.point).key;
      any |= near[slot] = ballot(bound < owned[slot].gap);
    }
    if (any == 0) return of_warp;

    Farthest<T> best{0, kNoPoint};
#pragma unroll
    for (int slot = 0; slot < kOwned; ++slot) {
      while (near[slot] != 0) {
        const int owner = take_bit(near[slot]);
        const int first = first_leaf(slot, owner);
        Farthest<T> found = share.update(first, pick);
#pragma unroll 1
        for (int step = kStepLeaves; step < params.bucket_leaves; step += kStepLeaves) {
          found = farther(found, share.update(first + step, pick));
        }
        found = warp_farthest(found);
        if (lane_index() == owner) owned[slot] = found;
      }
      best = slot == 0 ? owned[0] : farther(best, owned[slot]);
    }
    of_warp = warp_farthest(best);
    // It will probably be picked soon, and all warps would wait for its coordinates.
    asm volatile(
        "prefetch.global.L1 [%0];" ::"l"(points + (of_warp.gap == 0 ? 0 : of_warp.index) * dims));
    return of_warp;
  });
}

template <class T>
struct PlanesParams : FarthestParams {
  Gap<T>* gaps;
};

template <class T>
__global__ void __launch_bounds__(kPickThreads) planes_kernel(const PlanesParams<T> params) {
  const T* const planes = params.template planes_of<T>(blockIdx.x);
  const int length = params.length(blockIdx.x);
  const int64_t size = params.size;
  Gap<T>* const gaps = params.gaps + blockIdx.x * size;
  const auto gap_between = [&](int pick, int index) {
    if (params.source == Source::kDistances) return given_gap(planes[pick * size + index]);
    T sum = 0;
#pragma unroll 8
    for (int64_t axis = 0; axis < params.dims; ++axis) {
      sum = add_axis<2>(sum, planes[axis * size + pick] - planes[axis * size + index]);
    }
    return bits_of(sum);
  };
  pick_each<T>(params, [&](int pick, bool is_first) {
    Farthest<T> own{0, kNoPoint};
    for (int index = threadIdx.x; index < length; index += kPickThreads) {
      const Gap<T> before = is_first ? params.first_gap_in(planes, index) : gaps[index];
      const Gap<T> gap = gaps[index] = min(before, gap_between(pick, index));
      if (gap > own.gap) own = {gap, index};
    }
    return warp_farthest(own);
  });
}

// Returns whether the cloud fits.
template <class T, int kHeld>
bool try_held(const Gpu& gpu, const FarthestParams& params, int most_threads) {
  const int threads = round_up(ceil_div(params.size, kHeld), kWarpSize);
  if (threads <= most_threads) launch(held_kernel<T, kHeld>, gpu, params.batch, threads, 0, params);
  return threads <= most_threads;
}

template <class T>
void pick_by_buckets(const Gpu& gpu, const FarthestParams& given) {
  with_workspace([&](Workspace& workspace) {
    const PointBvh<T> bvh =
        build_bvhs<T>(gpu, {given, given, given.batch, given.dims}, QueryBvh::kNone, workspace)
            .targets;
    Gap<T>* const gaps = workspace.take<Gap<T>>(int64_t{bvh.leaf_count()} * kFanOut);
    if (workspace.is_sizing()) return;
    const int steps = ceil_div(bvh.nodes_at(0), kStepLeaves);
    const auto run = [&](auto kernel, int owned) {
      const BucketParams<T> params{given, bvh, gaps,
                                   kStepLeaves * ceil_div(steps, owned * kPickThreads)};
      for_each_item_by_warp(gpu, bvh.leaf_count(), params);
      launch(kernel, gpu, given.batch, kPickThreads, 0, params);
    };
    constexpr int kMostOwned = sizeof(T) == sizeof(float) ? 8 : 4;
    if (steps <= kPickThreads) return run(bucket_kernel<T, 1>, 1);
    steps <= 4 * kPickThreads ? run(bucket_kernel<T, 2>, 2)
                              : run(bucket_kernel<T, kMostOwned>, kMostOwned);
  });
}

template <class T>
void pick_as(const Gpu& gpu, const FarthestParams& params) {
  if (params.source != Source::kPoints) {
    const DeviceBuffer<Gap<T>> gaps(int64_t{params.batch} * params.size);
    return launch(planes_kernel<T>, gpu, params.batch, kPickThreads, 0,
                  PlanesParams<T>{params, gaps.get()});
  }
  // Few warps make a quick barrier, and one for each scheduler is enough.
  if (try_held<T, 2>(gpu, params, 128) || try_held<T, 8>(gpu, params, kPickThreads)) return;
  if constexpr (sizeof(T) == sizeof(float)) {
    if (try_held<T, 16>(gpu, params, kPickThreads)) return;
  }
  pick_by_buckets<T>(gpu, params);
}

}  // namespace
}  // namespace cuda

void pick_farthest(const Gpu& gpu, const FarthestParams& params) {
  dispatch_float(params.element_bytes, [&]<class T>(T) { cuda::pick_as<T>(gpu, params); });
}

}  // namespace sceneops::sampling_ops
