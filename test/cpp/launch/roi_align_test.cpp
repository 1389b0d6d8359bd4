#include "ops/roi_align/cuda/staging.h"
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

TEST(RoiStaging, IsPaidOnlyForManyRoisOnWidePlanarMaps) {
  using namespace roi_align_ops;
  const auto stages = [](int64_t channels, int64_t rois, int64_t channel_stride, int bytes = 4) {
    return is_worth_staging({1, channels, 12, 16, rois, 3, 4, 1.0, 2, false}, 12 * 16,
                            {.channel_stride = channel_stride}, bytes);
  };
  EXPECT_TRUE(stages(16, 6, 192));
  EXPECT_FALSE(stages(16, 5, 192));
  EXPECT_FALSE(stages(15, 6, 192));
  EXPECT_FALSE(stages(16, 6, 1));
  EXPECT_TRUE(stages(16, 4, 192, 2));
  EXPECT_FALSE(stages(16, 11, 192, 8));
}

}  // namespace
}  // namespace sceneops
