// Ball query, with a warp for each query. It scans a small cloud until it has enough points. In a
// BVH it keeps the 32 lowest indices, which prune like distances, and searches again for each 32.

#include "ops/chamfer/cuda/warp_search.cuh"

namespace sceneops::chamfer_ops {
namespace cuda {
namespace {

template <class T>
__device__ __forceinline__ Key<T> key_between(const T* query, const T* target, int64_t dims) {
  if (dims == kBvhDims) {
    return key_of(
        Query<T>::at(query, kBvhDims).template distance<2>(Query<T>::at(target, kBvhDims)));
  }
  T sum = 0;
  for (int64_t axis = 0; axis < dims; ++axis) sum = add_axis<2>(sum, query[axis] - target[axis]);
  return key_of(sum);
}

template <class T>
__device__ __forceinline__ void pad_from(const SearchParams& search, const Row& own, int first) {
  for (int rank = first + lane_index(); rank < own.k; rank += kWarpSize) {
    search.queries.write(own.row * search.k + rank, Neighbour<T>::none());
  }
}

struct ScanParams {
  SearchParams search;
  Divider cloud_size;
  Ball ball;
};

template <class T>
__global__ void __launch_bounds__(kQueryWarps* kWarpSize) scan_kernel(const ScanParams params) {
  constexpr int kInFlight = 4;
  const SearchParams& search = params.search;
  const Row own(search, params.cloud_size);
  if (own.k == 0) return;
  const T* const query = search.queries.point<T>(own.cloud, own.index, search.dims);
  const int length = search.targets.length(own.cloud);
  int count = 0;
  for (int first = 0; first < length && count < own.k; first += kInFlight * kWarpSize) {
    Neighbour<T> targets[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int index = first + i * kWarpSize + lane_index();
      const T* target = search.targets.point<T>(own.cloud, min(index, length - 1), search.dims);
      targets[i] = {key_between(query, target, search.dims), index};
    }
#pragma unroll
    for (const Neighbour<T> target : targets) {
      const bool is_found = params.ball.holds(target.key) & (target.index < length);
      const unsigned lanes = ballot(is_found);
      const int rank = count + lanes_before(lanes);
      if (is_found && rank < own.k) search.queries.write(own.row * search.k + rank, target);
      count += __popc(lanes);
    }
  }
  pad_from<T>(search, own, count);
}

struct Member {
  int index;

  __device__ __forceinline__ static constexpr Member none() { return {kNoPoint}; }
  __device__ __forceinline__ bool operator<(const Member& other) const {
    return index < other.index;
  }
};

template <class T>
struct BallSearcher {
  Query<T> query;
  Ball ball;
  int size;
  WarpTopK<Member> lowest;

  __device__ __forceinline__ Child<T> child_for(const Node<T>& node) const {
    const bool is_near = query.template bound<2>(node).key < static_cast<Key<T>>(ball.outer);
    const unsigned priority =
        (static_cast<unsigned>(node.min_index) * 2 & ~(kWarpSize - 1U)) | lane_index();
    return {{0, is_near ? node.min_index : kNoPoint}, priority};
  }

  __device__ __forceinline__ Neighbour<T> cutoff() const { return {0, lowest.worst().index}; }
  __device__ __forceinline__ unsigned lanes_for(const Node<T>&) const { return kFullMask; }

  __device__ __forceinline__ bool visit(const Leaf<T>& leaf, unsigned /*lanes*/) {
    const int index = leaf.indices[lane_index()];
    const Key<T> key = key_of(query.template distance<2>(Query<T>::in(leaf)));
    // A kept BVH comes from a tensor, which may hold anything.
    lowest.offer({ball.holds(key) & is_inside(index, size) ? index : kNoPoint});
    return true;
  }
};

template <class T>
struct BallParams : BvhParams<T> {
  Ball ball;
};

template <class T>
__global__ void __launch_bounds__(kQueryWarps* kWarpSize) ball_kernel(const BallParams<T> params) {
  __shared__ Stack<T> stacks[kQueryWarps];
  const SearchParams& search = params.search;
  const Row own(search, params.cloud_size);
  int first = 0;
  for (Member last{-1}; first < own.k && last.index != kNoPoint; first += kWarpSize) {
    const T* const point = search.queries.point<T>(own.cloud, own.index, search.dims);
    BallSearcher<T> searcher{params.query_at(point),
                             params.ball,
                             search.targets.size,
                             {min(own.k - first, kWarpSize), last}};
    traverse(params.bvh, own.cloud, stacks[warp_index()], searcher);
    last = searcher.lowest.worst();
    if (first + lane_index() >= own.k) continue;
    Neighbour<T> found{0, searcher.lowest.own().index};
    if (found.index != kNoPoint) {
      const T* const target = search.targets.point<T>(own.cloud, found.index, search.dims);
      found.key = key_of(searcher.query.template distance<2>(Query<T>::at(target, search.dims)));
    }
    search.queries.write(own.row * search.k + first + lane_index(), found);
  }
  pad_from<T>(search, own, first);
}

bool is_worth_a_bvh(const SearchParams& search) {
  constexpr int kAlwaysScanned = 512;
  constexpr int kMostScanned = 16384;  // One warp takes as long for these as a build does.
  constexpr double kPairsPerBuild = 6e7;
  const int targets = search.targets.size;
  const double pairs = static_cast<double>(search.batch) * search.queries.size * targets;
  return search.dims <= kBvhDims && targets > kAlwaysScanned &&
         (targets > kMostScanned || pairs > kPairsPerBuild);
}

}  // namespace
}  // namespace cuda

void find_in_balls(const Gpu& gpu, const SearchParams& search, Ball ball) {
  dispatch_float(search.element_bytes, [&]<class T>(T) {
    if (search.tree == nullptr && !cuda::is_worth_a_bvh(search)) {
      return cuda::launch_for_each_query(
          cuda::scan_kernel<T>, gpu, cuda::ScanParams{search, Divider(search.queries.size), ball});
    }
    cuda::with_bvhs<T>(gpu, search, [&](const cuda::BvhParams<T>& params) {
      cuda::launch_for_each_query(cuda::ball_kernel<T>, gpu, cuda::BallParams<T>{params, ball});
    });
  });
}

}  // namespace sceneops::chamfer_ops
