#include "ops/chamfer/kernels.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "ops/chamfer/cpu/scan.h"
#include "ops/chamfer/cpu/tree.h"
#include "ops/common/cpu/parallel.h"

namespace sceneops::chamfer_ops {
namespace cpu {
namespace {

// The number of neighbours that exist.
int found_count(const Problem& problem, int64_t cloud) {
  return static_cast<int>(min<int64_t>(problem.k, problem.targets.length(cloud)));
}

template <class T>
void write_row(const Problem& problem, int64_t cloud, int64_t query, const Neighbour<T>* found,
               int count) {
  const int64_t row = cloud * problem.queries.size + query;
  for (int rank = 0; rank < count; ++rank)
    problem.queries.write(row * problem.k + rank, found[rank]);
}

template <class T>
std::unique_ptr<T[]> in_runs(const T* points, int length, int64_t dims) {
  const int64_t runs = ceil_div(length, kRunPoints);
  auto coordinates = std::make_unique_for_overwrite<T[]>(runs * dims * kRunPoints);
  parallel_ranges(runs, 2 * kRunPoints * dims, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin * kRunPoints; index < end * kRunPoints; ++index) {
      T* const column = &coordinates[index / kRunPoints * dims * kRunPoints + index % kRunPoints];
      for (int64_t axis = 0; axis < dims; ++axis) {
        column[axis * kRunPoints] = index < length ? points[index * dims + axis] : NAN;
      }
    }
  });
  return coordinates;
}

template <class T>
void scan_cloud(const Problem& problem, int64_t cloud) {
  constexpr int64_t kBatch = 32;
  const int64_t dims = problem.dims;
  const int length = problem.targets.length(cloud);
  const auto coordinates = in_runs(problem.targets.point<T>(cloud, 0, dims), length, dims);
  const auto scan = scan_kernel<T>(problem.norm);
  const int k = found_count(problem, cloud);
  const int64_t cost = 32 * int64_t{k} + length * dims / 8;
  parallel_ranges(problem.queries.length(cloud), cost, [&](int64_t begin, int64_t end) {
    std::vector<Neighbour<T>> found(min(end - begin, kBatch) * k);
    for (int64_t first = begin; first < end; first += kBatch) {
      const auto count = static_cast<int>(min(end - first, kBatch));
      const T* queries = problem.queries.point<T>(cloud, static_cast<int>(first), dims);
      scan({length, dims, coordinates.get()}, queries, count, k, found.data());
      for (int64_t i = 0; i < count; ++i) write_row(problem, cloud, first + i, &found[i * k], k);
    }
  });
}

template <class T>
bool have_equal_points(const Leaf<T>& leaf, const Leaf<T>& other) {
  return std::ranges::equal(leaf.coordinates, other.coordinates, std::ranges::equal);
}

template <class T>
void walk_cloud(const Problem& problem, int64_t cloud, const Tree<T>& queries,
                const Tree<T>& targets) {
  const auto walk = walk_kernel<T>(problem.norm);
  const int k = found_count(problem, cloud);
  const int64_t cost = kLeafPoints * (128 + 32 * int64_t{k});
  parallel_ranges(queries.leaf_count(), cost, [&](int64_t begin, int64_t end) {
    std::vector<Neighbour<T>> found(int64_t{kLeafPoints} * k);
    int start = 0;
    for (int64_t index = begin; index < end; ++index) {
      const Leaf<T>& leaf = queries.view().leaves[index];
      // A collapsed cloud prunes little, but its leaves are all alike.
      const bool repeats =
          index > begin && have_equal_points(leaf, queries.view().leaves[index - 1]);
      if (!repeats) start = walk(targets.view(), leaf, k, found.data(), start);
      for (int64_t i = 0; i < kLeafPoints && leaf.indices[i] != kNoPoint; ++i) {
        write_row(problem, cloud, leaf.indices[i], &found[i * k], k);
      }
    }
  });
}

template <class T>
void walk_pair(const Problem& problem, int64_t cloud) {
  const Side* const sides[] = {&problem.queries, &problem.targets};
  std::unique_ptr<Tree<T>> trees[2];
  const auto build = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      trees[i] = std::make_unique<Tree<T>>(sides[i]->point<T>(cloud, 0, problem.dims),
                                           sides[i]->length(cloud), static_cast<int>(problem.dims),
                                           i == 1 || problem.is_mutual());
    }
  };
  // A thread builds each tree, unless the larger is enough to share among more than that.
  constexpr int kLeastToShare = 32768;
  const int smaller = min(sides[0]->length(cloud), sides[1]->length(cloud));
  const int larger = max(sides[0]->length(cloud), sides[1]->length(cloud));
  if (larger >= kLeastToShare && (thread_count() > 2 || larger / 2 > smaller)) {
    build(0, 2);
  } else {
    parallel_ranges(2, 128 * int64_t{smaller}, build);
  }
  walk_cloud(problem, cloud, *trees[0], *trees[1]);
  if (problem.is_mutual()) walk_cloud(problem.reversed(), cloud, *trees[1], *trees[0]);
}

// Costs are in the pairs that a scan meets in the same time.
bool is_worth_pruning(const Problem& problem, int64_t queries, int64_t targets) {
  constexpr double kSetUp = 6e4;
  constexpr double kEachPointOfATree = 200;
  constexpr double kEachPlaceOfAHeap = 200;
  const auto places = static_cast<double>(min(problem.k, targets) - 1);
  const double scans = problem.is_mutual() ? 2 : 1;
  // A walk pays for whole leaves of queries.
  return problem.dims <= kTreeDims && queries >= int64_t{2} * kLeafPoints &&
         scans * static_cast<double>(queries) *
                 (static_cast<double>(targets) + kEachPlaceOfAHeap * places) >=
             kSetUp + kEachPointOfATree * static_cast<double>(queries + targets);
}

template <class T>
void search_pair(const Problem& problem, int64_t cloud) {
  const int queries = problem.queries.length(cloud);
  const int targets = problem.targets.length(cloud);
  if (queries == 0 || targets == 0) return;
  if (is_worth_pruning(problem, queries, targets)) return walk_pair<T>(problem, cloud);
  scan_cloud<T>(problem, cloud);
  if (problem.is_mutual()) scan_cloud<T>(problem.reversed(), cloud);
}

}  // namespace
}  // namespace cpu

template <>
void CpuKernels::search(c10::Device /*device*/, const Problem& problem) {
  const auto search_pairs = [&](int64_t begin, int64_t end) {
    for (int64_t cloud = begin; cloud < end; ++cloud) {
      dispatch_float(problem.element_bytes,
                     [&]<class T>(T) { cpu::search_pair<T>(problem, cloud); });
    }
  };
  // Threads take whole pairs where there are enough to share evenly, and else parts of each.
  constexpr int kPairsPerThread = 4;
  if (problem.batch < kPairsPerThread * thread_count()) return search_pairs(0, problem.batch);
  parallel_ranges(problem.batch, int64_t{64} * (problem.queries.size + problem.targets.size),
                  search_pairs);
}

template <>
void CpuKernels::gradients(c10::Device /*device*/, const GradientJob& job) {
  const Problem& problem = job.problem;
  const int64_t size = problem.queries.size;
  // A thread owns a cloud's targets, so sums have a fixed order.
  const auto spread_clouds = [&]<class T>(int64_t begin, int64_t end, T) {
    for (int64_t cloud = begin; cloud < end; ++cloud) {
      for (int64_t query = cloud * size; query < (cloud + 1) * size; ++query) {
        for (int64_t axis = 0; axis < problem.dims; ++axis) {
          job.spread<T>(cloud, query, axis, [](T* sum, T share) { *sum += share; });
        }
      }
    }
  };
  parallel_ranges(problem.batch, size * problem.dims * problem.k, [&](int64_t begin, int64_t end) {
    dispatch_float(problem.element_bytes, [&](auto zero) { spread_clouds(begin, end, zero); });
  });
}

}  // namespace sceneops::chamfer_ops
