#include "ops/roi_align/kernels.h"
#include "test/cpp/launch/launches.h"

namespace sceneops {
namespace {

TEST_P(Launches, RoiAlign) {
  using namespace roi_align_ops;
  for (int round = 0; round < 10 * kRounds; ++round) {
    Pooling pooling{};
    pooling.images = up_to(8);
    pooling.channels = up_to(600);
    pooling.height = pooling.width = up_to(300);
    pooling.rois = up_to(2000);
    pooling.pooled_height = up_to(200);
    pooling.pooled_width = up_to(200);
    pooling.sampling_ratio = up_to(300) - 1;
    const Accessor input = accessor(pooling.channels, pooling.height, pooling.width);
    pool(gpu_, {pooling, any_dtype(), input, address(), address()});
  }
  // The kernel declares a few bytes of its own.
  EXPECT_LE(most_shared_bytes(), size_t{47} * 1024);
}

}  // namespace
}  // namespace sceneops
