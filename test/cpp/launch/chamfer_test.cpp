#include "ops/chamfer/cuda/searches.h"
#include "test/cpp/launch/launches.h"

namespace sceneops {
namespace {

TEST_P(Launches, Chamfer) {
  using namespace chamfer_ops;
  for (int round = 0; round < kRounds; ++round) {
    SearchParams params{};
    params.queries.size = up_to(1 << 20);
    params.targets.size = up_to(1 << 20);
    params.targets.distances = coin() ? address() : nullptr;
    params.batch = up_to(32);
    params.dims = 3;
    params.element_bytes = 4;
    params.norm = 2;
    params.k = 1;
    cuda::nearest_by_bvh(gpu_, params);
    cuda::nearest_by_tiles(gpu_, params);
    params.element_bytes = real_bytes();
    params.k = up_to(100);
    cuda::knn_by_bvh(gpu_, params);
    cuda::knn_by_brute_force(gpu_, params);
    params.targets.distances = nullptr;
    find_in_balls(gpu_, params, {});
  }
}

}  // namespace
}  // namespace sceneops
