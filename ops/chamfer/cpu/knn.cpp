// The CPU's entry points. Each pair of clouds is searched by brute force or through BVHs, whichever
// should be faster.

#include <algorithm>
#include <memory>
#include <vector>

#include "ops/chamfer/cpu/searches.h"
#include "ops/chamfer/kernels.h"
#include "ops/common/cpu/parallel.h"

namespace sceneops::chamfer_ops {
namespace cpu {
namespace {

// The number of neighbours that exist.
int found_count(const SearchParams& params, int64_t cloud) {
  return static_cast<int>(min<int64_t>(params.k, params.targets.length(cloud)));
}

template <class T>
void write_row(const SearchParams& params, int64_t cloud, int64_t query, const Neighbour<T>* found,
               int count) {
  const int64_t row = cloud * params.queries.size + query;
  for (int rank = 0; rank < count; ++rank) params.queries.write(row * params.k + rank, found[rank]);
}

template <class T>
std::unique_ptr<T[]> in_blocks(const T* points, int length, int64_t dims) {
  const int64_t blocks = ceil_div(length, kBlockPoints);
  auto coordinates = std::make_unique_for_overwrite<T[]>(blocks * dims * kBlockPoints);
  parallel_ranges(blocks, 2 * kBlockPoints * dims, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin * kBlockPoints; index < end * kBlockPoints; ++index) {
      T* const column =
          &coordinates[index / kBlockPoints * dims * kBlockPoints + index % kBlockPoints];
      for (int64_t axis = 0; axis < dims; ++axis) {
        column[axis * kBlockPoints] = index < length ? points[index * dims + axis] : NAN;
      }
    }
  });
  return coordinates;
}

template <class T>
void search_by_brute_force(const SearchParams& params, int64_t cloud) {
  constexpr int64_t kBatch = 32;
  const int64_t dims = params.dims;
  const int length = params.targets.length(cloud);
  const auto coordinates = in_blocks(params.targets.point<T>(cloud, 0, dims), length, dims);
  const auto kernel = for_simd_level([](auto level) { return &brute_force<level.value, T>; });
  const int k = found_count(params, cloud);
  const int64_t cost = 32 * int64_t{k} + length * dims / 8;
  parallel_ranges(params.queries.length(cloud), cost, [&](int64_t begin, int64_t end) {
    std::vector<Neighbour<T>> found(min(end - begin, kBatch) * k);
    for (int64_t first = begin; first < end; first += kBatch) {
      const auto count = static_cast<int>(min(end - first, kBatch));
      const T* queries = params.queries.point<T>(cloud, static_cast<int>(first), dims);
      kernel({length, dims, coordinates.get()}, queries, count, k, params.norm, found.data());
      for (int64_t i = 0; i < count; ++i) write_row(params, cloud, first + i, &found[i * k], k);
    }
  });
}

template <class T>
bool have_equal_points(const Leaf<T>& leaf, const Leaf<T>& other) {
  return std::ranges::equal(leaf.coordinates, other.coordinates, std::ranges::equal);
}

template <class T>
void search_leaves(const SearchParams& params, int64_t cloud, const PointBvh<T>& queries,
                   const PointBvh<T>& targets) {
  const auto kernel = for_simd_level([](auto level) { return &search_bvh<level.value, T>; });
  const int k = found_count(params, cloud);
  const int64_t cost = kLeafPoints * (128 + 32 * int64_t{k});
  parallel_ranges(queries.view().leaf_count, cost, [&](int64_t begin, int64_t end) {
    std::vector<Neighbour<T>> found(int64_t{kLeafPoints} * k);
    int start = 0;
    for (int64_t index = begin; index < end; ++index) {
      const Leaf<T>& leaf = queries.view().leaves[index];
      // A cloud that has collapsed to one point prunes badly, but its leaves share one result.
      const bool repeats =
          index > begin && have_equal_points(leaf, queries.view().leaves[index - 1]);
      if (!repeats) start = kernel(targets.view(), leaf, k, params.norm, found.data(), start);
      for (int64_t i = 0; i < kLeafPoints && leaf.indices[i] != kNoPoint; ++i) {
        write_row(params, cloud, leaf.indices[i], &found[i * k], k);
      }
    }
  });
}

template <class T>
void search_by_bvh(const SearchParams& params, int64_t cloud) {
  const Side* const sides[] = {&params.queries, &params.targets};
  std::unique_ptr<PointBvh<T>> bvhs[2];
  const auto build = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      bvhs[i] = std::make_unique<PointBvh<T>>(
          sides[i]->point<T>(cloud, 0, params.dims), sides[i]->length(cloud),
          static_cast<int>(params.dims), i == 1 || params.is_mutual());
    }
  };
  // One thread builds each BVH, unless the larger is worth splitting among all threads.
  constexpr int kMinToSplit = 32768;
  const int smaller = min(sides[0]->length(cloud), sides[1]->length(cloud));
  const int larger = max(sides[0]->length(cloud), sides[1]->length(cloud));
  if (larger >= kMinToSplit && (thread_count() > 2 || larger / 2 > smaller)) {
    build(0, 2);
  } else {
    parallel_ranges(2, 128 * int64_t{smaller}, build);
  }
  search_leaves(params, cloud, *bvhs[0], *bvhs[1]);
  if (params.is_mutual()) search_leaves(params.reversed(), cloud, *bvhs[1], *bvhs[0]);
}

// The unit of cost is one pair of the brute-force search.
bool is_worth_pruning(const SearchParams& params, int64_t queries, int64_t targets) {
  constexpr double kSetUp = 6e4;
  constexpr double kPerBvhPoint = 200;
  constexpr double kPerHeapEntry = 200;
  const auto heap_entries = static_cast<double>(min(params.k, targets) - 1);
  const double directions = params.is_mutual() ? 2 : 1;
  // A traversal pays for whole leaves of queries.
  return params.dims <= kBvhDims && queries >= int64_t{2} * kLeafPoints &&
         directions * static_cast<double>(queries) *
                 (static_cast<double>(targets) + kPerHeapEntry * heap_entries) >=
             kSetUp + kPerBvhPoint * static_cast<double>(queries + targets);
}

template <class T>
void search_pair(const SearchParams& params, int64_t cloud) {
  const int queries = params.queries.length(cloud);
  const int targets = params.targets.length(cloud);
  if (queries == 0 || targets == 0) return;
  if (is_worth_pruning(params, queries, targets)) return search_by_bvh<T>(params, cloud);
  search_by_brute_force<T>(params, cloud);
  if (params.is_mutual()) search_by_brute_force<T>(params.reversed(), cloud);
}

}  // namespace
}  // namespace cpu

void find_neighbours(Cpu /*cpu*/, const SearchParams& params) {
  const auto search_pairs = [&](int64_t begin, int64_t end) {
    for (int64_t cloud = begin; cloud < end; ++cloud) {
      dispatch_float(params.element_bytes, [&]<class T>(T) { cpu::search_pair<T>(params, cloud); });
    }
  };
  // Threads take whole pairs of clouds if there are enough, and otherwise split each pair.
  constexpr int kPairsPerThread = 4;
  if (params.batch < kPairsPerThread * thread_count()) return search_pairs(0, params.batch);
  parallel_ranges(params.batch, int64_t{64} * (params.queries.size + params.targets.size),
                  search_pairs);
}

void distance_backward(Cpu /*cpu*/, const BackwardParams& backward) {
  const SearchParams& params = backward.search;
  const int64_t size = params.queries.size;
  // One thread takes a whole cloud, so its sums have a fixed order.
  const auto backpropagate_clouds = [&]<class T>(int64_t begin, int64_t end, T) {
    for (int64_t cloud = begin; cloud < end; ++cloud) {
      for (int64_t query = cloud * size; query < (cloud + 1) * size; ++query) {
        for (int64_t axis = 0; axis < params.dims; ++axis) {
          backward.backpropagate<T>(cloud, query, axis, [](T* sum, T term) { *sum += term; });
        }
      }
    }
  };
  parallel_ranges(params.batch, size * params.dims * params.k, [&](int64_t begin, int64_t end) {
    dispatch_float(params.element_bytes,
                   [&](auto zero) { backpropagate_clouds(begin, end, zero); });
  });
}

}  // namespace sceneops::chamfer_ops
