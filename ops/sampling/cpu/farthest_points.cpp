// Farthest-point sampling on the CPU. A thread takes whole clouds.

#include <vector>

#include "ops/common/cpu/parallel.h"
#include "ops/sampling/cpu/pickers.h"

namespace sceneops::sampling_ops {
namespace cpu {
namespace {

template <class T>
std::vector<Gaps<T>> first_gaps(const PointBvhView<T>& bvh) {
  std::vector<Gaps<T>> leaves(bvh.leaf_count);
  for (int leaf = 0; leaf < bvh.leaf_count; ++leaf) {
    for (int i = 0; i < kLeafPoints; ++i) {
      bool is_finite = true;
      for (const auto& axis : bvh.leaves[leaf].coordinates) is_finite &= is_finite_number(axis[i]);
      leaves[leaf].gaps[i] = first_gap<T>(is_finite);
    }
  }
  return leaves;
}

template <class T>
int pick_pruned(const FarthestParams& params, int64_t cloud) {
  const PointBvh<T> bvh(params.point<T>(cloud, 0, params.dims), params.length(cloud),
                        static_cast<int>(params.dims), true);
  std::vector<Gaps<T>> leaves = first_gaps(bvh.view());
  PrunedCloud<T> state{bvh.view(), leaves.data(), {}};
  Levels<NodeState<T>> levels;
  for (int level = 0, children = bvh.view().leaf_count; level < bvh.view().levels; ++level) {
    levels[level].resize(ceil_div(children, kFanOut));
    for (int i = 0; i < children; ++i) levels[level][i / kFanOut].gaps[i % kFanOut] = kUnvisited<T>;
    state.nodes[level] = levels[level].data();
    children = static_cast<int>(levels[level].size());
  }
  const auto kernel = for_simd_level([](auto level) { return &pick_with_bvh<level.value, T>; });
  return kernel(params, cloud, state);
}

template <class T>
int pick_in(const FarthestParams& params, int64_t cloud) {
  if (params.wanted(cloud) <= 1) return 1;
  if (params.source == Source::kPoints) return pick_pruned<T>(params, cloud);
  std::vector<Gap<T>> gaps(params.length(cloud));
  const auto kernel = for_simd_level([](auto level) { return &pick_from_planes<level.value, T>; });
  return kernel(params, cloud, gaps.data());
}

}  // namespace
}  // namespace cpu

void pick_farthest(Cpu /*cpu*/, const FarthestParams& params) {
  const int64_t cost = 64 * int64_t{params.size} + 512 * params.count;
  parallel_ranges(params.batch, cost, [&](int64_t begin, int64_t end) {
    for (int64_t cloud = begin; cloud < end; ++cloud) {
      const int found = dispatch_float(params.element_bytes,
                                       [&]<class T>(T) { return cpu::pick_in<T>(params, cloud); });
      params.finish(cloud, found, 0, 1);
    }
  });
}

}  // namespace sceneops::sampling_ops
