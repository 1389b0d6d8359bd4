#include "ops/chamfer/cuda/launchers.h"
#include "test/cpp/launch/launches.h"

namespace sceneops {
namespace {

TEST_P(Launches, Chamfer) {
  using namespace chamfer_ops;
  for (int round = 0; round < kRounds; ++round) {
    Problem problem{};
    problem.queries.size = up_to(1 << 20);
    problem.targets.size = up_to(1 << 20);
    problem.targets.distances = coin() ? address() : nullptr;
    problem.batch = up_to(32);
    problem.dims = 3;
    problem.element_bytes = 4;
    problem.norm = 2;
    problem.k = 1;
    Workspace memory = carver();
    const cuda::Forests<float> forests(memory, problem, /*has_query_trees=*/true);
    EXPECT_EQ(cuda::build_forests(gpu_, problem, forests, memory), cudaSuccess);
    EXPECT_EQ(cuda::launch_nearest(gpu_, problem, forests, memory), cudaSuccess);
    EXPECT_EQ(cuda::launch_tiled(gpu_, problem, memory), cudaSuccess);
  }
}

}  // namespace
}  // namespace sceneops
