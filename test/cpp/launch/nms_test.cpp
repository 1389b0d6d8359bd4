#include "ops/nms/cuda/launchers.h"
#include "test/cpp/launch/launches.h"

namespace sceneops {
namespace {

TEST_P(Launches, Nms) {
  using namespace nms_ops;
  for (int round = 0; round < kRounds; ++round) {
    Problem problem{};
    problem.layout.images = up_to(32);
    problem.layout.rows = up_to(1 << 20);
    problem.boxes = problem.scores = {address(), real_bytes()};
    problem.is_rotated = coin();
    cuda::Sweep sweep{};
    sweep.order.capacity = problem.layout.rows;
    sweep.limit = up_to(1000);
    cuda::Pass pass{};
    pass.tree.size = problem.layout.rows;
    Workspace memory = carver();
    EXPECT_EQ(cuda::merge_sort_scores(gpu_, problem, sweep.order, memory), cudaSuccess);
    EXPECT_EQ(cuda::launch_sweep(gpu_, problem, sweep, memory), cudaSuccess);
    EXPECT_EQ(cuda::list_suppressors(gpu_, problem, pass), cudaSuccess);
  }
}

}  // namespace
}  // namespace sceneops
