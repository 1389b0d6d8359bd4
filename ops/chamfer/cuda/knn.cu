// The k nearest neighbours, a warp for each query. Its lanes meet 32 targets at once, and hold the
// best so far in order, one each. A larger k takes further rounds, each for the next 32.

#include "ops/chamfer/cuda/descent.cuh"
#include "ops/chamfer/cuda/launchers.h"
#include "ops/common/cuda/for_each.cuh"
#include "ops/common/divider.h"

namespace sceneops::chamfer_ops::cuda {
namespace {

constexpr int kWarps = 4;

template <class T>
class Ranking {
 public:
  // Of the `wanted` best that come after `last`.
  __device__ __forceinline__ Ranking(int wanted, Neighbour<T> last)
      : wanted_(wanted), last_(last) {}

  __device__ __forceinline__ Neighbour<T> own() const { return own_; }
  __device__ __forceinline__ Neighbour<T> worst() const { return worst_; }

  __device__ __forceinline__ void offer(Neighbour<T> candidate) {
    const bool is_better =
        (candidate < worst_) & (last_ < candidate) & (candidate.index != kNoPoint);
    unsigned lanes = ballot(is_better);
    if (lanes == 0) return;
    constexpr int kMostToInsert = 8;
    if (__popc(lanes) > kMostToInsert) {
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

  static __device__ __forceinline__ void exchange(Neighbour<T>& entry, int step, bool rises) {
    const Neighbour<T> other = shuffle(entry, lane_index() ^ step);
    const bool keeps_lesser = ((lane_index() & step) == 0) == rises;
    entry = (other < entry) == keeps_lesser ? other : entry;
  }

  // A bitonic sort makes the entries fall. The lesser of each and ours then rise and fall once.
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

// Calls search(cloud, query's coordinates, ranking) for each round of this warp's query.
template <class T, class Search>
__device__ __forceinline__ void rank_neighbours(const Problem& problem, const Divider& cloud_size,
                                                Search search) {
  const int row = blockIdx.x * kWarps + warp_index();
  int cloud = row;
  const int index = cloud_size.divmod(cloud);
  if (cloud >= problem.batch || index >= problem.queries.length(cloud)) return;
  const auto k = static_cast<int>(min<int64_t>(problem.k, problem.targets.length(cloud)));
  Neighbour<T> last{-1, -1};
  for (int first = 0; first < k; first += kWarpSize) {
    Ranking<T> ranking(min(k - first, kWarpSize), last);
    search(cloud, problem.queries.point<T>(cloud, index, problem.dims), ranking);
    const int rank = first + lane_index();
    if (rank < k) problem.queries.write(row * problem.k + rank, ranking.own());
    last = ranking.worst();
  }
}

template <class T>
struct ForestJob {
  Problem problem;
  Divider cloud_size;
  Forest<T> forest;
};

template <class T, int kNorm>
struct QuerySearcher {
  Query<T> query;
  Ranking<T>& ranking;

  __device__ __forceinline__ Child<T> rate(const Node<T>& node) const {
    const Neighbour<T> bound = query.template bound<kNorm>(node);
    return {bound, Child<T>::turn_at(bound.key)};
  }

  __device__ __forceinline__ Neighbour<T> reach() const { return ranking.worst(); }
  __device__ __forceinline__ unsigned takers(const Node<T>&) const { return kFullMask; }

  __device__ __forceinline__ bool scan(const Leaf<T>& leaf, unsigned /*takers*/) {
    T sum = 0;
#pragma unroll
    for (int axis = 0; axis < kTreeDims; ++axis) {
      sum = add_axis<kNorm>(sum, query.point[axis] - leaf.coordinates[axis][lane_index()]);
    }
    ranking.offer({key_of(sum), leaf.indices[lane_index()]});
    return true;
  }
};

template <class T, int kNorm>
__global__ void __launch_bounds__(kWarps* kWarpSize) forest_kernel(const ForestJob<T> job) {
  __shared__ Trail<T> trails[kWarps];
  const int64_t dims = job.problem.dims;
  rank_neighbours<T>(job.problem, job.cloud_size,
                     [&](int cloud, const T* point, Ranking<T>& ranking) {
                       QuerySearcher<T, kNorm> searcher{
                           {{point[0], dims > 1 ? point[1] : 0, dims > 2 ? point[2] : 0}}, ranking};
                       descend(job.forest, cloud, trails[warp_index()], searcher);
                     });
}

template <class T>
struct AllJob {
  Problem problem;
  Divider cloud_size;
  T* planes;  // The targets as (clouds, dims, size), so that lanes read together.

  __device__ __forceinline__ void operator()(int64_t plane, int64_t index) const {
    planes[plane * problem.targets.size + index] = problem.targets.point<T>(
        plane / problem.dims, static_cast<int>(index), problem.dims)[plane % problem.dims];
  }
};

template <class T, int kNorm>
__global__ void __launch_bounds__(kWarps* kWarpSize) all_kernel(const AllJob<T> job) {
  // The targets that each lane meets for one load of the query.
  constexpr int kBatch = 4;
  const Problem& problem = job.problem;
  rank_neighbours<T>(problem, job.cloud_size, [&](int cloud, const T* point, Ranking<T>& ranking) {
    const int length = problem.targets.length(cloud);
    for (int first = lane_index(); first - lane_index() < length; first += kBatch * kWarpSize) {
      const T* values = job.planes + cloud * problem.dims * problem.targets.size + first;
      T sums[kBatch] = {};
#pragma unroll 4
      for (int64_t axis = 0; axis < problem.dims; ++axis, values += problem.targets.size) {
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          const T value = first + i * kWarpSize < length ? values[i * kWarpSize] : 0;
          sums[i] = add_axis<kNorm>(sums[i], point[axis] - value);
        }
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int index = first + i * kWarpSize;
        ranking.offer({key_of(sums[i]), index < length ? index : kNoPoint});
      }
    }
  });
}

template <class Job>
cudaError_t launch_for_each_query(void (*kernel)(Job), const Gpu& gpu, const Job& job) {
  return launch(kernel, gpu, ceil_div(job.problem.batch * job.problem.queries.size, kWarps),
                kWarps * kWarpSize, 0, job);
}

}  // namespace

template <class T>
cudaError_t launch_knn_in_forest(const Gpu& gpu, const Problem& problem, const Forest<T>& targets) {
  return launch_for_each_query(problem.norm == 2 ? forest_kernel<T, 2> : forest_kernel<T, 1>, gpu,
                               ForestJob<T>{problem, Divider(problem.queries.size), targets});
}

template cudaError_t launch_knn_in_forest(const Gpu&, const Problem&, const Forest<float>&);
template cudaError_t launch_knn_in_forest(const Gpu&, const Problem&, const Forest<double>&);

cudaError_t launch_knn_over_all(const Gpu& gpu, const Problem& problem, Workspace& memory) {
  return dispatch_float(problem.element_bytes, [&]<class T>(T) -> cudaError_t {
    const int64_t planes = problem.batch * problem.dims;
    const AllJob<T> job{problem, Divider(problem.queries.size),
                        memory.take<T>(planes * problem.targets.size)};
    if (memory.is_sizing()) return cudaSuccess;
    const cudaError_t copied = for_each_in_rows(gpu, planes, problem.targets.size, job);
    if (copied != cudaSuccess) return copied;
    return launch_for_each_query(problem.norm == 2 ? all_kernel<T, 2> : all_kernel<T, 1>, gpu, job);
  });
}

}  // namespace sceneops::chamfer_ops::cuda
