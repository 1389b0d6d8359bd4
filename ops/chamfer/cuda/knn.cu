// The k nearest neighbours, with a warp for each query. Its lanes test 32 targets at once, and hold
// the 32 best so far in sorted order, one each. A larger k takes a further search for each 32.

#include "ops/chamfer/cuda/searches.h"
#include "ops/common/cuda/for_each.cuh"
#include "ops/common/divider.h"
#include "ops/common/spatial/cuda/traverse.cuh"

namespace sceneops::chamfer_ops::cuda {
namespace {

using namespace spatial::cuda;

constexpr int kWarps = 4;

template <class T>
class WarpTopK {
 public:
  // Keeps the `wanted` best of the neighbours that sort after `last`.
  __device__ __forceinline__ WarpTopK(int wanted, Neighbour<T> last)
      : wanted_(wanted), last_(last) {}

  __device__ __forceinline__ Neighbour<T> own() const { return own_; }
  __device__ __forceinline__ Neighbour<T> worst() const { return worst_; }

  __device__ __forceinline__ void offer(Neighbour<T> candidate) {
    const bool is_better =
        (candidate < worst_) & (last_ < candidate) & (candidate.index != kNoPoint);
    unsigned lanes = ballot(is_better);
    if (lanes == 0) return;
    constexpr int kMaxToInsert = 8;
    if (__popc(lanes) > kMaxToInsert) {
      merge(is_better ? candidate : Neighbour<T>::none());
    } else {
      while (lanes != 0) insert(shuffle(candidate, take_bit(lanes)));
    }
    worst_ = shuffle(own_, wanted_ - 1);
  }

 private:
  __device__ __forceinline__ void insert(Neighbour<T> entry) {
    const Neighbour<T> before = shuffle(own_, lane_index() - 1);
    const Neighbour<T> moved = (lane_index() > 0) & (entry < before) ? before : entry;
    own_ = entry < own_ ? moved : own_;
  }

  static __device__ __forceinline__ void exchange(Neighbour<T>& entry, int step, bool ascends) {
    const Neighbour<T> other = shuffle(entry, lane_index() ^ step);
    const bool keeps_min = ((lane_index() & step) == 0) == ascends;
    entry = (other < entry) == keeps_min ? other : entry;
  }

  // Sorts the new entries into descending order. Their lane-wise minimum with our ascending ones is
  // a bitonic sequence of the 32 best, which one bitonic merge sorts.
  __device__ __forceinline__ void merge(Neighbour<T> entry) {
#pragma unroll
    for (int size = 2; size <= kWarpSize; size *= 2) {
#pragma unroll
      for (int step = size / 2; step > 0; step /= 2)
        exchange(entry, step, (lane_index() & size) != 0);
    }
    own_ = min(entry, own_);
#pragma unroll
    for (int step = kWarpSize / 2; step > 0; step /= 2) exchange(own_, step, true);
  }

  int wanted_;
  Neighbour<T> last_;
  Neighbour<T> own_ = Neighbour<T>::none();
  Neighbour<T> worst_ = Neighbour<T>::none();
};

// Calls run(cloud, the query's coordinates, top_k) for each 32 neighbours of this warp's query.
template <class T, class Run>
__device__ __forceinline__ void write_neighbours(const SearchParams& search,
                                                 const Divider& cloud_size, Run run) {
  const int row = blockIdx.x * kWarps + warp_index();
  int cloud = row;
  const int index = cloud_size.divmod(cloud);
  if (cloud >= search.batch || index >= search.queries.length(cloud)) return;
  const auto k = static_cast<int>(min<int64_t>(search.k, search.targets.length(cloud)));
  Neighbour<T> last{-1, -1};
  for (int first = 0; first < k; first += kWarpSize) {
    WarpTopK<T> top_k(min(k - first, kWarpSize), last);
    run(cloud, search.queries.point<T>(cloud, index, search.dims), top_k);
    const int rank = first + lane_index();
    if (rank < k) search.queries.write(row * search.k + rank, top_k.own());
    last = top_k.worst();
  }
}

template <class T>
struct BvhParams {
  SearchParams search;
  Divider cloud_size;
  PointBvh<T> bvh;
};

template <class T, int kNorm>
struct QuerySearcher {
  Query<T> query;
  WarpTopK<T>& top_k;

  __device__ __forceinline__ Child<T> child_for(const Node<T>& node) const {
    const Neighbour<T> bound = query.template bound<kNorm>(node);
    return {bound, Child<T>::priority_at(bound.key)};
  }

  __device__ __forceinline__ Neighbour<T> cutoff() const { return top_k.worst(); }
  __device__ __forceinline__ unsigned lanes_for(const Node<T>&) const { return kFullMask; }

  __device__ __forceinline__ bool visit(const Leaf<T>& leaf, unsigned /*lanes*/) {
    T sum = 0;
#pragma unroll
    for (int axis = 0; axis < kBvhDims; ++axis) {
      sum = add_axis<kNorm>(sum, query.point[axis] - leaf.coordinates[axis][lane_index()]);
    }
    top_k.offer({key_of(sum), leaf.indices[lane_index()]});
    return true;
  }
};

template <class T, int kNorm>
__global__ void __launch_bounds__(kWarps* kWarpSize) bvh_kernel(const BvhParams<T> params) {
  __shared__ Stack<T> stacks[kWarps];
  const int64_t dims = params.search.dims;
  write_neighbours<T>(params.search, params.cloud_size,
                      [&](int cloud, const T* point, WarpTopK<T>& top_k) {
                        QuerySearcher<T, kNorm> searcher{
                            {{point[0], dims > 1 ? point[1] : 0, dims > 2 ? point[2] : 0}}, top_k};
                        traverse(params.bvh, cloud, stacks[warp_index()], searcher);
                      });
}

template <class T>
struct BruteForceParams {
  SearchParams search;
  Divider cloud_size;
  T* planes;  // The targets transposed to (clouds, dims, size), for coalesced loads.

  // Fills `planes`.
  __device__ __forceinline__ void operator()(int64_t plane, int64_t index) const {
    planes[plane * search.targets.size + index] = search.targets.point<T>(
        plane / search.dims, static_cast<int>(index), search.dims)[plane % search.dims];
  }
};

template <class T, int kNorm>
__global__ void __launch_bounds__(kWarps* kWarpSize)
    brute_force_kernel(const BruteForceParams<T> params) {
  // The targets that each lane tests for one load of the query.
  constexpr int kBatch = 4;
  const SearchParams& search = params.search;
  write_neighbours<T>(
      search, params.cloud_size, [&](int cloud, const T* point, WarpTopK<T>& top_k) {
        const int length = search.targets.length(cloud);
        for (int first = lane_index(); first - lane_index() < length; first += kBatch * kWarpSize) {
          const T* values = params.planes + cloud * search.dims * search.targets.size + first;
          T sums[kBatch] = {};
#pragma unroll 4
          for (int64_t axis = 0; axis < search.dims; ++axis, values += search.targets.size) {
#pragma unroll
            for (int i = 0; i < kBatch; ++i) {
              const T value = first + i * kWarpSize < length ? values[i * kWarpSize] : 0;
              sums[i] = add_axis<kNorm>(sums[i], point[axis] - value);
            }
          }
#pragma unroll
          for (int i = 0; i < kBatch; ++i) {
            const int index = first + i * kWarpSize;
            top_k.offer({key_of(sums[i]), index < length ? index : kNoPoint});
          }
        }
      });
}

template <class Params>
void launch_for_each_query(void (*kernel)(Params), const Gpu& gpu, const Params& params) {
  launch(kernel, gpu, ceil_div(params.search.batch * params.search.queries.size, kWarps),
         kWarps * kWarpSize, 0, params);
}

}  // namespace

void knn_by_bvh(const Gpu& gpu, const SearchParams& search) {
  dispatch_float(search.element_bytes, [&]<class T>(T) {
    const auto kernel = search.norm == 2 ? bvh_kernel<T, 2> : bvh_kernel<T, 1>;
    const auto run = [&](const SearchParams& direction, const PointBvh<T>& targets) {
      launch_for_each_query(kernel, gpu,
                            BvhParams<T>{direction, Divider(direction.queries.size), targets});
    };
    with_workspace([&](Workspace& workspace) {
      const BvhPair<T> bvhs =
          build_bvhs<T>(gpu, {search.queries, search.targets, search.batch, search.dims},
                        search.is_mutual() ? QueryBvh::kWhole : QueryBvh::kNone, workspace);
      if (workspace.is_sizing()) return;
      run(search, bvhs.targets);
      if (search.is_mutual()) run(search.reversed(), bvhs.queries);
    });
  });
}

void knn_by_brute_force(const Gpu& gpu, const SearchParams& search) {
  dispatch_float(search.element_bytes, [&]<class T>(T) {
    const auto kernel = search.norm == 2 ? brute_force_kernel<T, 2> : brute_force_kernel<T, 1>;
    const auto run = [&](const SearchParams& direction, Workspace& workspace) {
      const int64_t planes = direction.batch * direction.dims;
      const BruteForceParams<T> params{direction, Divider(direction.queries.size),
                                       workspace.take<T>(planes * direction.targets.size)};
      if (workspace.is_sizing()) return;
      for_each_in_rows(gpu, planes, direction.targets.size, params);
      launch_for_each_query(kernel, gpu, params);
    };
    with_workspace([&](Workspace& workspace) {
      run(search, workspace);
      if (search.is_mutual()) run(search.reversed(), workspace);
    });
  });
}

}  // namespace sceneops::chamfer_ops::cuda
