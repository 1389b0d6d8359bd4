#include "ops/sampling/kernels.h"
#include "test/cpp/launch/launches.h"

namespace sceneops {
namespace {

TEST_P(Launches, FarthestPoints) {
  using namespace sampling_ops;
  for (int round = 0; round < kRounds; ++round) {
    FarthestParams params{};
    params.size = up_to(1 << 22);
    params.source = coin() ? Source::kPoints : Source::kPlanes;
    params.batch = up_to(32);
    params.dims = 3;
    params.element_bytes = real_bytes();
    pick_farthest(gpu_, params);
  }
}

}  // namespace
}  // namespace sceneops
