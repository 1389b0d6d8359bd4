// The arithmetic that the CPU and CUDA kernels share.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <vector>

#include "ops/nms/direction.h"
#include "ops/nms/keys.h"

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

TEST(CurveIndex, StepsFromEachCellToANeighbour) {
  constexpr int kSide = 32;
  std::vector<std::array<int, 3>> cells;
  for (int x = 0; x < kSide; ++x) {
    for (int y = 0; y < kSide; ++y) cells.push_back({static_cast<int>(curve_index(x, y)), x, y});
  }
  std::sort(cells.begin(), cells.end());
  for (int i = 1; i < kSide * kSide; ++i) {
    ASSERT_EQ(cells[i][0], i);
    ASSERT_EQ(std::abs(cells[i][1] - cells[i - 1][1]) + std::abs(cells[i][2] - cells[i - 1][2]), 1);
  }
}

TEST(Direction, AgreesWithTheMathsLibrary) {
  for (const double scale : {1e-3, 1.0, 1e3}) {
    for (int step = -1000; step <= 1000; ++step) {
      const Direction direction = direction_of(scale * step);
      ASSERT_NEAR(direction.cos, std::cos(scale * step), 4e-16);
      ASSERT_NEAR(direction.sin, std::sin(scale * step), 4e-16);
    }
  }
}

}  // namespace
}  // namespace sceneops::nms_ops
