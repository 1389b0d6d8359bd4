#include "ops/voxel/kernels.h"
#include "test/cpp/launch/launches.h"

namespace sceneops {
namespace {

TEST_P(Launches, Voxels) {
  using namespace voxel_ops;
  for (int round = 0; round < kRounds; ++round) {
    Clouds clouds{};
    clouds.length = up_to(1 << 20);
    clouds.points = {address(), int64_t{clouds.length} * up_to(8), 4, real_bytes()};
    Assignment assignment{};
    assignment.max_points = up_to(100);
    assignment.max_voxels = up_to(40000);
    assign_voxels(gpu_, {clouds, assignment});
    GroupParams grouping{};
    grouping.coors = clouds.points;
    group(gpu_, grouping);
  }
}

}  // namespace
}  // namespace sceneops
