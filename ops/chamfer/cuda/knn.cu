// The k nearest neighbours, with a warp for each query. It takes one search for each 32 of them.

#include "ops/chamfer/cuda/searches.h"
#include "ops/chamfer/cuda/warp_search.cuh"
#include "ops/common/cuda/for_each.cuh"

namespace sceneops::chamfer_ops::cuda {
namespace {

template <class T>
using Nearest = WarpTopK<Neighbour<T>>;

// Calls run(cloud, the query's coordinates, top_k) for each 32 neighbours of this warp's query.
template <class T, class Run>
__device__ __forceinline__ void write_neighbours(const SearchParams& search,
                                                 const Divider& cloud_size, Run run) {
  const Row own(search, cloud_size);
  Neighbour<T> last{-1, -1};
  for (int first = 0; first < own.k; first += kWarpSize) {
    Nearest<T> top_k(min(own.k - first, kWarpSize), last);
    if (last.index != kNoPoint) {
      run(own.cloud, search.queries.point<T>(own.cloud, own.index, search.dims), top_k);
    }
    const int rank = first + lane_index();
    if (rank < own.k) search.queries.write(own.row * search.k + rank, top_k.own());
    last = top_k.worst();
  }
}

template <class T, int kNorm>
struct QuerySearcher {
  Query<T> query;
  Nearest<T>& top_k;

  __device__ __forceinline__ Child<T> child_for(const Node<T>& node) const {
    const Neighbour<T> bound = query.template bound<kNorm>(node);
    return {bound, Child<T>::priority_at(bound.key)};
  }

  __device__ __forceinline__ Neighbour<T> cutoff() const { return top_k.worst(); }
  __device__ __forceinline__ unsigned lanes_for(const Node<T>&) const { return kFullMask; }

  __device__ __forceinline__ bool visit(const Leaf<T>& leaf, unsigned /*lanes*/) {
    top_k.offer(
        {key_of(query.template distance<kNorm>(Query<T>::in(leaf))), leaf.indices[lane_index()]});
    return true;
  }
};

template <class T, int kNorm>
__global__ void __launch_bounds__(kQueryWarps* kWarpSize) bvh_kernel(const BvhParams<T> params) {
  __shared__ Stack<T> stacks[kQueryWarps];
  write_neighbours<T>(params.search, params.cloud_size,
                      [&](int cloud, const T* point, Nearest<T>& top_k) {
                        QuerySearcher<T, kNorm> searcher{params.query_at(point), top_k};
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
__global__ void __launch_bounds__(kQueryWarps* kWarpSize)
    brute_force_kernel(const BruteForceParams<T> params) {
  // The targets that each lane tests for one load of the query.
  constexpr int kBatch = 4;
  const SearchParams& search = params.search;
  write_neighbours<T>(search, params.cloud_size, [&](int cloud, const T* point, Nearest<T>& top_k) {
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

}  // namespace

void knn_by_bvh(const Gpu& gpu, const SearchParams& search) {
  dispatch_float(search.element_bytes, [&]<class T>(T) {
    const auto kernel = search.norm == 2 ? bvh_kernel<T, 2> : bvh_kernel<T, 1>;
    with_bvhs<T>(gpu, search,
                 [&](const BvhParams<T>& params) { launch_for_each_query(kernel, gpu, params); });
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
