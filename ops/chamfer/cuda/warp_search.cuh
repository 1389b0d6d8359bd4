// What the searches share that give each query a warp. Its lanes test 32 targets at once, and hold
// the 32 best so far in sorted order, one each.

#pragma once

#include "ops/chamfer/kernels.h"
#include "ops/common/divider.h"
#include "ops/common/spatial/cuda/traverse.cuh"

namespace sceneops::chamfer_ops::cuda {

using namespace spatial::cuda;

constexpr int kQueryWarps = 4;

// An Entry has an order, an `index`, and none().
template <class Entry>
class WarpTopK {
 public:
  // Keeps the `wanted` best of the entries that sort after `last`.
  __device__ __forceinline__ WarpTopK(int wanted, Entry last) : wanted_(wanted), last_(last) {}

  __device__ __forceinline__ Entry own() const { return own_; }
  __device__ __forceinline__ Entry worst() const { return worst_; }

  __device__ __forceinline__ void offer(Entry candidate) {
    const bool is_better =
        (candidate < worst_) & (last_ < candidate) & (candidate.index != kNoPoint);
    unsigned lanes = ballot(is_better);
    if (lanes == 0) return;
    constexpr int kMaxToInsert = 8;
    if (__popc(lanes) > kMaxToInsert) {
      merge(is_better ? candidate : Entry::none());
    } else {
      while (lanes != 0) insert(shuffle(candidate, take_bit(lanes)));
    }
    worst_ = shuffle(own_, wanted_ - 1);
  }

 private:
  __device__ __forceinline__ void insert(Entry entry) {
    const Entry before = shuffle(own_, lane_index() - 1);
    const Entry moved = (lane_index() > 0) & (entry < before) ? before : entry;
    own_ = entry < own_ ? moved : own_;
  }

  static __device__ __forceinline__ void exchange(Entry& entry, int step, bool ascends) {
    const Entry other = shuffle(entry, lane_index() ^ step);
    const bool keeps_min = ((lane_index() & step) == 0) == ascends;
    entry = (other < entry) == keeps_min ? other : entry;
  }

  // Sorts the new entries into descending order. Their lane-wise minimum with our ascending ones is
  // a bitonic sequence of the 32 best, which one bitonic merge sorts.
  __device__ __forceinline__ void merge(Entry entry) {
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
  Entry last_;
  Entry own_ = Entry::none();
  Entry worst_ = Entry::none();
};

// This warp's query.
struct Row {
  __device__ __forceinline__ Row(const SearchParams& search, const Divider& cloud_size)
      : row(blockIdx.x * kQueryWarps + warp_index()), cloud(row), index(cloud_size.divmod(cloud)) {
    if (cloud < search.batch && index < search.queries.length(cloud)) {
      k = static_cast<int>(min<int64_t>(search.k, search.targets.length(cloud)));
    }
  }

  int row;
  int cloud;
  int index;
  int k = 0;  // The ranks to write.
};

template <class T>
struct BvhParams {
  SearchParams search;
  Divider cloud_size;
  PointBvh<T> bvh;

  // The host does not wait to check a seal, so a broken one makes every query NaN.
  __device__ __forceinline__ Query<T> query_at(const T* point) const {
    Query<T> query = Query<T>::at(point, search.dims);
    if (search.tree && static_cast<const int32_t*>(search.tree)[-1] != kTreeSeal)
      query.point[0] = NAN;
    return query;
  }
};

template <class Params>
void launch_for_each_query(void (*kernel)(Params), const Gpu& gpu, const Params& params) {
  launch(kernel, gpu, ceil_div(params.search.batch * params.search.queries.size, kQueryWarps),
         kQueryWarps * kWarpSize, 0, params);
}

// Calls run(BvhParams) for each direction of the search, with the kept BVH or with new ones.
template <class T, class Run>
void with_bvhs(const Gpu& gpu, const SearchParams& search, const Run& run) {
  const auto run_on = [&](const SearchParams& direction, const PointBvh<T>& targets) {
    run(BvhParams<T>{direction, Divider(direction.queries.size), targets});
  };
  if (search.tree) return run_on(search, {search.batch, search.targets.size, search.tree});
  with_workspace([&](Workspace& workspace) {
    const BvhPair<T> bvhs =
        build_bvhs<T>(gpu, {search.queries, search.targets, search.batch, search.dims},
                      search.is_mutual() ? QueryBvh::kWhole : QueryBvh::kNone, workspace);
    if (workspace.is_sizing()) return;
    run_on(search, bvhs.targets);
    if (search.is_mutual()) run_on(search.reversed(), bvhs.queries);
  });
}

}  // namespace sceneops::chamfer_ops::cuda
