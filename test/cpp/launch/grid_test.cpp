#include "ops/grid/reconstruction/kernels.h"
#include "test/cpp/launch/launches.h"

namespace sceneops {
namespace {

TEST_P(Launches, GridFilters) {
  using namespace grid_ops;
  for (int window = 1; window <= kMaxWindow; window += 2) {
    for (int round = 0; round < 40; ++round) {
      auto params = FilterParams();
      params.volume.grid_dim = Divider(coin() ? kTileSide : up_to(32));
      params.volume.table.capacity = up_to(100000);
      params.dtype = coin() ? Dtype::kFloat64 : Dtype::kFloat32;
      params.channels = up_to(1000);
      params.window = window;
      params.weights = coin() ? address() : nullptr;
      EXPECT_NO_THROW(filter(gpu_, params));
    }
  }
}

}  // namespace
}  // namespace sceneops
