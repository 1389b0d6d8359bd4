#include "serving/graph_policy.h"

#include <gtest/gtest.h>

#include <map>
#include <string>

namespace sceneops::serving {
namespace {

void count_calls(GraphPolicy& policy, const std::string& key, uint32_t calls) {
  for (uint32_t i = 0; i < calls; ++i) policy.count_call(key);
}

TEST(ServingGraphPolicy, CapturesAShapeThatRecursUntilThatHasFailedThreeTimes) {
  GraphPolicy policy;
  policy.count_call("a");
  EXPECT_FALSE(policy.admits("a"));
  policy.count_call("a");
  for (int attempt = 0; attempt < 3; ++attempt) {
    EXPECT_TRUE(policy.admits("a"));
    policy.count_failure("a");
  }
  EXPECT_FALSE(policy.admits("a"));
}

TEST(ServingGraphPolicy, AFullCacheFollowsTheTrafficButDoesNotThrash) {
  GraphPolicy policy;
  count_calls(policy, "kept", 100);
  count_calls(policy, "frequent", 200);
  count_calls(policy, "new", 150);
  EXPECT_EQ(policy.rarest(std::map<std::string, int>{{"frequent", 0}, {"kept", 0}}), "kept");
  EXPECT_FALSE(policy.displaces("new", "kept"));
  count_calls(policy, "new", 60);
  EXPECT_TRUE(policy.displaces("new", "kept"));
}

TEST(ServingGraphPolicy, BacksOffAndRecovers) {
  GraphPolicy policy;
  policy.back_off();
  count_calls(policy, "a", 2);
  EXPECT_FALSE(policy.admits("a"));
  count_calls(policy, "other", 2 * GraphPolicy::kPeriod);
  count_calls(policy, "a", 2);
  EXPECT_TRUE(policy.admits("a"));
}

TEST(ServingGraphPolicy, ForgetsShapesThatNeverRecur) {
  GraphPolicy policy;
  for (uint32_t i = 0; i < 5 * GraphPolicy::kPeriod; ++i) policy.count_call(std::to_string(i));
  EXPECT_LE(policy.shapes(), GraphPolicy::kPeriod);
}

}  // namespace
}  // namespace sceneops::serving
