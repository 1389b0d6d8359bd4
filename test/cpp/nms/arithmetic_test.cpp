// The arithmetic that the CPU and CUDA kernels share.

#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <vector>

#include "ops/nms/keys.h"
#include "ops/nms/sincos.h"

namespace sceneops::nms_ops {
namespace {

template <class T>
void expect_keys_to_rise_as_scores_fall() {
  using Limits = std::numeric_limits<T>;
  const std::vector<T> scores = {Limits::quiet_NaN(),   Limits::infinity(),
                                 Limits::max(),         1,
                                 Limits::denorm_min(),  0,
                                 -Limits::denorm_min(), -1,
                                 -Limits::infinity()};
  for (size_t i = 1; i < scores.size(); ++i) {
    EXPECT_LT(score_key(scores[i - 1]), score_key(scores[i])) << scores[i];
  }
  EXPECT_EQ(score_key(T{0}), score_key(-T{0}));
  EXPECT_EQ(score_key(Limits::quiet_NaN()), score_key(-Limits::quiet_NaN()));
}

TEST(ScoreKey, RisesAsScoresFall) {
  expect_keys_to_rise_as_scores_fall<float>();
  expect_keys_to_rise_as_scores_fall<double>();
}

TEST(SinCos, AgreesWithTheMathsLibrary) {
  for (const double scale : {1e-3, 1.0, 1e3}) {
    for (int step = -1000; step <= 1000; ++step) {
      const SinCos direction = sincos_of(scale * step);
      ASSERT_NEAR(direction.cos, std::cos(scale * step), 4e-16);
      ASSERT_NEAR(direction.sin, std::sin(scale * step), 4e-16);
    }
  }
}

}  // namespace
}  // namespace sceneops::nms_ops
