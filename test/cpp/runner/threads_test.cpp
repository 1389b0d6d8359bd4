// The parts behind --threads that need no model.

#include <ATen/ops/zeros.h>
#include <gtest/gtest.h>

#include <latch>
#include <string>
#include <vector>

#include "runner/results.h"
#include "runner/workers.h"
#include "test/cpp/error_of.h"

namespace sceneops::runner {
namespace {

TEST(RunnerWorkers, RunAtOnceAndOnTheSameThreadsEachTime) {
  Workers workers(4);
  std::latch all_arrived(4);
  std::vector<std::thread::id> first(4);
  std::vector<std::thread::id> second(4);
  workers.run([&](size_t i) {
    all_arrived.arrive_and_wait();
    first[i] = std::this_thread::get_id();
  });
  workers.run([&](size_t i) { second[i] = std::this_thread::get_id(); });
  EXPECT_EQ(first, second);
}

TEST(RunnerWorkers, TellTheOthersOfTheFirstFailure) {
  Workers workers(3);
  const auto task = [&](size_t i) {
    while (i != 1 && !workers.has_failed()) {
      std::this_thread::yield();
    }
    serving::fail("thread ", i);
  };
  EXPECT_EQ(error_of([&] { workers.run(task); }), "thread 1");
}

TEST(RunnerResults, NameEachKindOfDifference) {
  const at::Tensor zeros = at::zeros({2, 3});
  const std::vector<Result> expected = {{"a", zeros}};
  const auto difference = [&](const std::vector<Result>& actual) {
    EXPECT_NE(hash_results(actual), hash_results(expected));
    return error_of([&] { require_equal(actual, expected); });
  };
  EXPECT_EQ(difference({}), "there are 0 results, not 1");
  EXPECT_EQ(difference({{"b", zeros}}), "b came instead of a");
  EXPECT_EQ(difference({{"a", zeros.view({3, 2})}}), "a is float32 (3, 2), not float32 (2, 3)");
  EXPECT_EQ(difference({{"a", zeros.to(at::kInt)}}), "a is int32 (2, 3), not float32 (2, 3)");
  EXPECT_EQ(difference({{"a", zeros.neg()}}), "a differs in 6 of 6 values");
}

}  // namespace
}  // namespace sceneops::runner
