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

TEST_P(Launches, PillarEncoder) {
  using namespace voxel_ops;
  for (int round = 0; round < kRounds; ++round) {
    EncodeParams params{};
    params.clouds.length = up_to(1 << 20);
    params.clouds.points = {address(), int64_t{params.clouds.length} * up_to(8), 4, real_bytes()};
    params.values = params.clouds.points;
    params.weight = {address(), up_to(256), 10, real_bytes()};
    params.canvas = address();
    params.dtype = any_dtype();
    params.height = up_to(1024);
    params.width = up_to(1024);
    std::ranges::fill(params.voxel_size, 1.0);
    params.max_points = up_to(100);
    params.max_pillars = up_to(40000);
    encode_pillars(gpu_, params);
  }
}

}  // namespace
}  // namespace sceneops
