#include "ops/chamfer/kernels.h"

#include <bit>
#include <mutex>
#include <optional>
#include <vector>

#include "ops/chamfer/cpu/tree.h"
#include "ops/common/cpu/parallel.h"

namespace sceneops::chamfer_ops {
namespace cpu {
namespace {

// Placing a point in a tree costs about as much as meeting a few hundred queries.
bool is_worth_pruning(const Problem& problem, int queries, int targets) {
  constexpr int kLeastQueries = 256;
  constexpr int kLeastTargets = 2000;
  return problem.dims <= kTreeDims && queries >= kLeastQueries && targets >= kLeastTargets;
}

// Where nearly all walks of a batch gave up, the next batches do not try. The pause doubles with
// each such batch in a row, so it never scans much more than was needed anyway.
class Backoff {
 public:
  bool should_walk() { return --left_ < 0; }

  void record(int given_up, int count) {
    pause_ = 8 * given_up >= 7 * count ? greater(2 * pause_, 1) : 0;
    left_ = pause_;
  }

 private:
  int pause_ = 0;
  int left_ = 0;
};

// Queries that follow a curve find what the one before left in the cache. `order` may be null.
template <class T>
void search_cloud(const Problem& problem, int64_t cloud, const TreeView<T>& targets,
                  const int* order) {
  const Side& side = problem.queries;
  const auto search = search_kernel<T>(problem.norm);
  const auto k = static_cast<int>(lesser<int64_t>(problem.k, targets.length));
  const int64_t cost =
      32 * int64_t{k} + (targets.levels > 0 ? 256 : targets.length * targets.dims / 8);
  std::optional<Tree<T>> list;
  std::once_flag has_list;
  const auto unpruned = [&] {
    std::call_once(has_list, [&] {
      list.emplace(problem.targets.point<T>(cloud, 0, problem.dims), targets.length, problem.dims,
                   false);
    });
    return list->view();
  };
  parallel_ranges(side.length(cloud), cost, [&](int64_t begin, int64_t end) {
    std::vector<Neighbour<T>> found(lesser<int64_t>(end - begin, kQueryBatch) * k);
    const auto query_at = [&](int64_t slot) {
      return order ? order[slot] : static_cast<int>(slot);
    };
    Backoff backoff;
    for (int64_t first = begin; first < end; first += kQueryBatch) {
      QueryBatch<T> batch{
          static_cast<int>(lesser<int64_t>(end - first, kQueryBatch)), {}, k, found.data()};
      for (int i = 0; i < batch.count; ++i) {
        batch.points[i] = side.point<T>(cloud, query_at(first + i), problem.dims);
      }
      QuerySet unfinished = (QuerySet{1} << batch.count) - 1;
      if (backoff.should_walk()) {
        unfinished = search(targets, batch, unfinished);
        backoff.record(std::popcount(unfinished), batch.count);
      }
      if (unfinished != 0) search(unpruned(), batch, unfinished);
      for (int64_t i = 0; i < batch.count; ++i) {
        const int64_t row = cloud * side.size + query_at(first + i);
        for (int rank = 0; rank < k; ++rank)
          side.write(row * problem.k + rank, found[i * k + rank]);
      }
    }
  });
}

template <class T>
void search_pair(const Problem& problem, int64_t cloud) {
  const int queries = problem.queries.length(cloud);
  const int targets = problem.targets.length(cloud);
  if (queries == 0 || targets == 0) return;
  const auto tree_of = [&](const Side& side, bool is_pruned) {
    return Tree<T>(side.point<T>(cloud, 0, problem.dims), side.length(cloud), problem.dims,
                   is_pruned);
  };
  const Tree<T> target_tree = tree_of(problem.targets, is_worth_pruning(problem, queries, targets));
  if (!problem.is_mutual()) return search_cloud(problem, cloud, target_tree.view(), nullptr);

  const Tree<T> query_tree = tree_of(problem.queries, is_worth_pruning(problem, targets, queries));
  search_cloud(problem, cloud, target_tree.view(), query_tree.view().indices);
  search_cloud(problem.reversed(), cloud, query_tree.view(), target_tree.view().indices);
}

}  // namespace
}  // namespace cpu

template <>
void CpuKernels::search(c10::Device /*device*/, const Problem& problem) {
  const auto search_pairs = [&](int64_t begin, int64_t end) {
    for (int64_t cloud = begin; cloud < end; ++cloud) {
      with_real(problem.element_bytes, [&]<class T>(T) { cpu::search_pair<T>(problem, cloud); });
    }
  };
  // Threads take whole pairs where there are enough to share evenly, and else parts of each.
  constexpr int kPairsPerThread = 4;
  if (problem.batch < kPairsPerThread * at::get_num_threads())
    return search_pairs(0, problem.batch);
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
    with_real(problem.element_bytes, [&](auto zero) { spread_clouds(begin, end, zero); });
  });
}

}  // namespace sceneops::chamfer_ops
