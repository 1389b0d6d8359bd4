#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <random>

#include "ops/common/divider.h"
#include "ops/common/portable.h"

namespace sceneops {
namespace {

TEST(Rounding, DivisionsAgreeWithRealArithmeticForEitherSign) {
  for (int value = -40; value <= 40; ++value) {
    for (int divisor = 1; divisor <= 9; ++divisor) {
      const double quotient = static_cast<double>(value) / divisor;
      EXPECT_EQ(floor_div(value, divisor), std::floor(quotient));
      EXPECT_EQ(ceil_div(value, divisor), std::ceil(quotient));
    }
  }
}

TEST(Rounding, OddMultiples) {
  EXPECT_EQ(round_up_to_odd(16, 16), 16);
  EXPECT_EQ(round_up_to_odd(17, 16), 48);
  EXPECT_EQ(round_up_to_odd(48, 16), 48);
}

TEST(Rounding, InsideExcludesBothEnds) {
  EXPECT_FALSE(is_inside(-1, 3));
  EXPECT_TRUE(is_inside(0, 3));
  EXPECT_FALSE(is_inside(3, 3));
  EXPECT_FALSE(is_inside(0, 0));
  EXPECT_FALSE(is_inside(-(int64_t{1} << 32), 3));
}

TEST(Divider, IsExactOverTheWholeRangeOfInt) {
  constexpr int kMax = std::numeric_limits<int>::max();
  std::mt19937 random(0);
  for (int round = 0; round < 20000; ++round) {
    const int divisor = max(static_cast<int>(random() >> (1 + round % 31)), 1);
    const Divider divider(divisor);
    const int last_multiple = kMax / divisor * divisor;
    for (const int value : {0, divisor - 1, divisor, last_multiple - 1, last_multiple, kMax}) {
      int rest = value;
      ASSERT_EQ(divider.divmod(rest), value % divisor) << value << " % " << divisor;
      ASSERT_EQ(rest, value / divisor) << value << " / " << divisor;
    }
  }
}

}  // namespace
}  // namespace sceneops
