#include "ops/grid/reconstruction/cuda/launchers.h"
#include "test/cpp/launch/launches.h"

namespace sceneops {
namespace {

TEST_P(Launches, GridFilters) {
  using namespace grid_ops::reconstruction;
  for (int window = 1; window <= kMaxWindow; window += 2) {
    for (int round = 0; round < 40; ++round) {
      auto job = FilterJob();
      job.volume.grid_dim = Divider(coin() ? kTileSide : up_to(32));
      job.volume.table.capacity = up_to(100000);
      job.is_double = coin();
      job.channels = up_to(1000);
      job.window = window;
      job.weights = coin() ? address() : nullptr;
      EXPECT_EQ(cuda::launch_filter(gpu_, job), cudaSuccess);
    }
  }
}

}  // namespace
}  // namespace sceneops
