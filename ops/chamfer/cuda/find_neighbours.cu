// Chooses the search that should be fastest for the sizes of a call, and builds a kept BVH.

#include "ops/chamfer/cuda/searches.h"
#include "ops/chamfer/kernels.h"
#include "ops/common/spatial/cuda/point_bvh.cuh"

namespace sceneops::chamfer_ops {
namespace {

bool suits_nearest_kernels(const SearchParams& params) {
  // Smaller clouds would leave nearly all of a tile, and of its workspace, unused.
  constexpr int kMinPoints = 32;
  return params.k == 1 && params.element_bytes == sizeof(float) &&
         params.dims <= cuda::kMaxTiledDims &&
         params.queries.size + params.targets.size >= kMinPoints;
}

// The unit of cost is one pair of the brute-force search, on an H100.
bool is_worth_pruning(const SearchParams& params) {
  if (params.dims > kBvhDims) return false;
  const double batch = params.batch;
  const double queries = params.queries.size;
  const double targets = params.targets.size;
  if (suits_nearest_kernels(params)) {
    constexpr double kSetUp = 2.7e8;
    constexpr double kPerPoint = 900;
    return batch * queries * targets > kSetUp + kPerPoint * batch * (queries + targets);
  }
  // A warp that tests more targets than this is slow even on an idle GPU.
  constexpr double kMaxBruteForce = 8192;
  constexpr double kSetUp = 1.4e7;
  constexpr double kPerPoint = 100;
  return targets > kMaxBruteForce || (params.is_mutual() && queries > kMaxBruteForce) ||
         batch * queries * targets > kSetUp + kPerPoint * batch * (queries + targets);
}

}  // namespace

void find_neighbours(const Gpu& gpu, const SearchParams& params) {
  if (params.tree) return cuda::knn_by_bvh(gpu, params);
  const bool prunes = is_worth_pruning(params);
  if (suits_nearest_kernels(params)) {
    return prunes ? cuda::nearest_by_bvh(gpu, params) : cuda::nearest_by_tiles(gpu, params);
  }
  return prunes ? cuda::knn_by_bvh(gpu, params) : cuda::knn_by_brute_force(gpu, params);
}

void build_tree(const Gpu& gpu, const TreeParams& params) {
  dispatch_float(params.element_bytes, [&]<class T>(T) {
    with_workspace([&](Workspace& workspace) {
      spatial::cuda::build_bvhs<T>(gpu, {params.clouds, params.clouds, params.batch, params.dims},
                                   spatial::cuda::QueryBvh::kNone, workspace, params.tree);
    });
  });
}

}  // namespace sceneops::chamfer_ops
