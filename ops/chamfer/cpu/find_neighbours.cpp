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

// Writes each query's row from search(its coordinates, found), which returns how many it found.
template <class T, class Search>
void search_singly(const SearchParams& params, int64_t cloud, int64_t cost, const Search& search) {
  const int k = found_count(params, cloud);
  parallel_ranges(
      params.queries.length(cloud), cost + 32 * int64_t{k}, [&](int64_t begin, int64_t end) {
        std::vector<Neighbour<T>> found(k);
        for (int64_t query = begin; query < end; ++query) {
          const int count = search(
              params.queries.point<T>(cloud, static_cast<int>(query), params.dims), found.data());
          std::fill(found.begin() + count, found.end(), Neighbour<T>::none());
          write_row(params, cloud, query, found.data(), k);
        }
      });
}

// Searches cloud `part` of `bvh` with kernel(probe, option).
template <class T, class Kernel, class Option>
void probe_all(const SearchParams& params, int64_t cloud, const flat::PointBvh<T>& bvh,
               int64_t part, Kernel kernel, Option option) {
  constexpr int64_t kCost = 1024;
  search_singly<T>(params, cloud, kCost, [&](const T* point, Neighbour<T>* found) {
    Probe<T> probe{bvh, part, {}, found_count(params, cloud), found};
    std::copy_n(point, params.dims, probe.point);
    return kernel(probe, option);
  });
}

// Whether the kept BVH is quicker than a new one, which serves whole packets of queries.
template <class T>
bool suits_probes(const SearchParams& params, int64_t cloud, const flat::PointBvh<T>& bvh) {
  constexpr int kTargetsPerQuery = 8;
  const int last = bvh.size - 1;
  const bool is_full =
      bvh.leaves_of(cloud)[last / flat::kFanOut].indices[last % flat::kFanOut] != kNoPoint;
  return !is_full || params.queries.length(cloud) <= bvh.size / kTargetsPerQuery;
}

template <class T>
void search_balls(const SearchParams& params, int64_t cloud, Ball ball) {
  const auto kernel = for_simd_level([](auto level) { return &probe_ball<level.value, T>; });
  if (params.tree) {
    const flat::PointBvh<T> bvh(params.batch, params.targets.size, params.tree);
    return probe_all(params, cloud, bvh, cloud, kernel, ball);
  }
  const int length = params.targets.length(cloud);
  const T* const targets = params.targets.point<T>(cloud, 0, params.dims);
  constexpr int kMostScanned = 4096;
  constexpr int kQueriesPerBuild = 256;  // As many scans take as long as a build.
  if (params.dims <= kBvhDims && length > kMostScanned &&
      params.queries.length(cloud) > kQueriesPerBuild) {
    const auto memory =
        std::make_unique_for_overwrite<char[]>(flat::PointBvh<T>(1, length).bytes());
    const flat::PointBvh<T> bvh(1, length, memory.get());
    build_flat_bvh(targets, length, static_cast<int>(params.dims), bvh, 0);
    return probe_all(params, cloud, bvh, 0, kernel, ball);
  }
  const auto coordinates = in_blocks(targets, length, params.dims);
  const auto scan = for_simd_level([](auto level) { return &scan_ball<level.value, T>; });
  search_singly<T>(params, cloud, length * params.dims / 8,
                   [&](const T* point, Neighbour<T>* found) {
                     return scan({length, params.dims, coordinates.get()}, point,
                                 found_count(params, cloud), ball, found);
                   });
}

// Calls run(cloud, T{}) for each. Threads take whole clouds if there are enough, and otherwise
// share each.
template <class Run>
void for_each_cloud(int batch, int element_bytes, int64_t points, const Run& run) {
  const auto run_range = [&](int64_t begin, int64_t end) {
    for (int64_t cloud = begin; cloud < end; ++cloud) {
      dispatch_float(element_bytes, [&](auto zero) { run(cloud, zero); });
    }
  };
  constexpr int kCloudsPerThread = 4;
  if (batch < kCloudsPerThread * thread_count()) return run_range(0, batch);
  parallel_ranges(batch, 64 * points, run_range);
}

template <class T>
void search_pair(const SearchParams& params, int64_t cloud) {
  const int queries = params.queries.length(cloud);
  const int targets = params.targets.length(cloud);
  if (queries == 0 || targets == 0) return;
  if (params.tree) {
    const flat::PointBvh<T> bvh(params.batch, params.targets.size, params.tree);
    const auto kernel = for_simd_level([](auto level) { return &probe_nearest<level.value, T>; });
    if (suits_probes(params, cloud, bvh)) {
      return probe_all(params, cloud, bvh, cloud, kernel, params.norm);
    }
  }
  if (is_worth_pruning(params, queries, targets)) return search_by_bvh<T>(params, cloud);
  search_by_brute_force<T>(params, cloud);
  if (params.is_mutual()) search_by_brute_force<T>(params.reversed(), cloud);
}

}  // namespace
}  // namespace cpu

void find_neighbours(Cpu /*cpu*/, const SearchParams& params) {
  cpu::for_each_cloud(params.batch, params.element_bytes, params.queries.size + params.targets.size,
                      [&]<class T>(int64_t cloud, T) { cpu::search_pair<T>(params, cloud); });
}

void find_in_balls(Cpu /*cpu*/, const SearchParams& params, Ball ball) {
  cpu::for_each_cloud(
      params.batch, params.element_bytes, params.queries.size + params.targets.size,
      [&]<class T>(int64_t cloud, T) { cpu::search_balls<T>(params, cloud, ball); });
}

void build_tree(Cpu /*cpu*/, const TreeParams& params) {
  const Clouds& clouds = params.clouds;
  cpu::for_each_cloud(
      params.batch, params.element_bytes, clouds.size, [&]<class T>(int64_t cloud, T) {
        cpu::build_flat_bvh(clouds.point<T>(cloud, 0, params.dims), clouds.length(cloud),
                            params.dims, flat::PointBvh<T>(params.batch, clouds.size, params.tree),
                            cloud);
      });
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
