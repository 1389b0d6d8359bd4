// Farthest-point sampling. Each pick needs the one before, so a block takes a whole cloud, and what
// counts is the latency of a pick. It costs one barrier.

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

template <class T>
struct PrunedParams : FarthestParams {
  PointBvh<T> bvh;
  Gap<T>* gaps;           // For each place in a leaf.
  Farthest<T>* farthest;  // For each node.
};

// A pick changes nothing in a box that is at least as far from it as the box's farthest point is
// from the earlier picks. One thread always has the same gaps and nodes, so they need no fence.
template <class T>
struct Update {
  const PointBvh<T>& bvh;
  const Leaf<T>* leaves;
  const Node<T>* nodes;
  Gap<T>* gaps;
  Farthest<T>* farthest;
  Query<T> pick;
  bool is_first;

  // Lane i holds node first + i * stride of the level. Returns whether any was visited.
  template <int kLevel>
  __device__ __forceinline__ bool in_nodes(const Node<T>& node, Farthest<T>& own, int first,
                                           int stride) const {
    const Gap<T> bound = lower_bound<2>(node, pick.point, pick.point).key;
    unsigned lanes = ballot(bound < own.gap);
    if (lanes == 0) return false;
    while (lanes != 0) {
      if constexpr (kLevel == 0) {
        in_leaves(lanes, own, first, stride);
      } else {
        const int owner = take_bit(lanes);
        const Farthest<T> found = in_children<kLevel - 1>((first + owner * stride) * kFanOut);
        if (lane_index() == owner) own = found;
      }
    }
    return true;
  }

  template <int kLevel>
  __device__ __forceinline__ Farthest<T> in_children(int first) const {
    const int count = bvh.nodes_at(kLevel);
    const bool exists = first + lane_index() < count;
    const int index = bvh.offset_of(kLevel) + min(first + lane_index(), count - 1);
    const Node<T> node = nodes[index];
    Farthest<T> own{exists ? kUnvisited<T> : 0, kNoPoint};
    if (exists && !is_first) own = farthest[index];
    if (in_nodes<kLevel>(node, own, first, 1) && exists) farthest[index] = own;
    return warp_farthest(own);
  }

  // Takes a few of the `lanes`, whose loads are then in flight together.
  __device__ __forceinline__ void in_leaves(unsigned& lanes, Farthest<T>& own, int first,
                                            int stride) const {
    constexpr int kInFlight = sizeof(T) == sizeof(float) ? 4 : 2;
    int owners[kInFlight];
    Query<T> points[kInFlight];
    Farthest<T> entries[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      owners[i] = lanes == 0 ? -1 : take_bit(lanes);
      if (owners[i] < 0) continue;
      const int leaf = first + owners[i] * stride;
      points[i] = Query<T>::in(leaves[leaf]);
      entries[i].index = leaves[leaf].indices[lane_index()];
      if (!is_first) entries[i].gap = gaps[leaf * kFanOut + lane_index()];
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (owners[i] < 0) break;
      const Gap<T> before = is_first ? first_gap_of(points[i]) : entries[i].gap;
      entries[i].gap = min(before, bits_of(pick.template distance<2>(points[i])));
      gaps[(first + owners[i] * stride) * kFanOut + lane_index()] = entries[i].gap;
      const Farthest<T> found = warp_farthest(entries[i]);
      if (lane_index() == owners[i]) own = found;
    }
  }
};

// Each thread holds one node of level kTop. Neighbouring nodes are in different warps, which share
// the work of a pick.
template <class T, int kTop>
__global__ void __launch_bounds__(kPickThreads) pruned_kernel(const PrunedParams<T> params) {
  const PointBvh<T>& bvh = params.bvh;
  const int64_t cloud = blockIdx.x;
  Update<T> update{bvh,
                   bvh.leaves_of(cloud),
                   bvh.nodes_of(cloud),
                   params.gaps + cloud * bvh.nodes_at(0) * kFanOut,
                   params.farthest + cloud * bvh.nodes_per_cloud,
                   {},
                   true};
  const int warp = uniform_warp_index();
  const int index = warp + lane_index() * kPickWarps;
  const Node<T> node = update.nodes[bvh.offset_of(kTop) + min(index, bvh.nodes_at(kTop) - 1)];
  Farthest<T> own{index < bvh.nodes_at(kTop) ? kUnvisited<T> : 0, kNoPoint};
  Farthest<T> of_warp{0, kNoPoint};
  pick_each<T>(params, [&](int pick, bool is_first) {
    update.pick = Query<T>::at(params.template point<T>(cloud, pick, params.dims), params.dims);
    update.is_first = is_first;
    if (update.template in_nodes<kTop>(node, own, warp, kPickWarps)) {
      of_warp = warp_farthest(own);
      // It will probably be picked soon, and all warps would wait for its coordinates.
      if (of_warp.gap != 0) {
        asm volatile("prefetch.global.L1 [%0];" ::"l"(
            params.template point<T>(cloud, of_warp.index, params.dims)));
      }
    }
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
void pick_pruned(const Gpu& gpu, const FarthestParams& given) {
  with_workspace([&](Workspace& workspace) {
    const PointBvh<T> bvh =
        build_bvhs<T>(gpu, {given, given, given.batch, given.dims}, QueryBvh::kNone, workspace)
            .targets;
    const PrunedParams<T> params{
        given, bvh, workspace.take<Gap<T>>(int64_t{bvh.leaf_count()} * kFanOut),
        workspace.take<Farthest<T>>(int64_t{bvh.clouds} * bvh.nodes_per_cloud)};
    if (workspace.is_sizing()) return;
    const auto kernel = bvh.nodes_at(0) <= kPickThreads   ? pruned_kernel<T, 0>
                        : bvh.nodes_at(1) <= kPickThreads ? pruned_kernel<T, 1>
                        : bvh.nodes_at(2) <= kPickThreads ? pruned_kernel<T, 2>
                                                          : pruned_kernel<T, 3>;
    launch(kernel, gpu, given.batch, kPickThreads, 0, params);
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
  pick_pruned<T>(gpu, params);
}

}  // namespace
}  // namespace cuda

void pick_farthest(const Gpu& gpu, const FarthestParams& params) {
  dispatch_float(params.element_bytes, [&]<class T>(T) { cuda::pick_as<T>(gpu, params); });
}

}  // namespace sceneops::sampling_ops
