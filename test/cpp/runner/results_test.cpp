// What a method returns, as arrays.

#include <ATen/core/jit_type.h>
#include <ATen/ops/arange.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "runner/results.h"
#include "test/cpp/error_of.h"

namespace sceneops::runner {
namespace {

using c10::IValue;
using c10::ivalue::Tuple;

TEST(RunnerResults, FlattensDepthFirstAndInInsertionOrder) {
  c10::Dict<std::string, at::Tensor> detections;
  detections.insert("scores", at::arange(1));
  detections.insert("boxes", at::arange(2));
  c10::Dict<int64_t, at::Tensor> levels;
  levels.insert(8, at::arange(3));
  const IValue returned = Tuple::create(
      {IValue(), c10::List<decltype(detections)>({detections}), at::Tensor(), levels});

  const std::vector<Result> results = flatten_results(returned);
  ASSERT_EQ(results.size(), 3);
  EXPECT_EQ(results[0].place, "result[1][0]['scores']");
  EXPECT_EQ(results[1].place, "result[1][0]['boxes']");
  EXPECT_EQ(results[2].place, "result[3][8]");
  for (size_t i = 0; i < results.size(); ++i) {
    EXPECT_TRUE(results[i].array.equal(at::arange(static_cast<int64_t>(i) + 1)));
  }
  EXPECT_TRUE(flatten_results(IValue()).empty());
}

TEST(RunnerResults, NumbersBecomeZeroDimensionalArrays) {
  const auto results = flatten_results(Tuple::create(true, int64_t{1} << 40, 0.1));
  ASSERT_EQ(results.size(), 3);
  EXPECT_EQ(results[0].array.scalar_type(), at::kBool);
  EXPECT_EQ(results[1].array.item<int64_t>(), int64_t{1} << 40);
  EXPECT_EQ(results[2].array.item<double>(), 0.1);
  EXPECT_EQ(results[2].array.dim(), 0);
}

TEST(RunnerResults, DoNotFollowTheModelsState) {
  const at::Tensor state = at::arange(3);
  const auto results = flatten_results(state);
  state.zero_();
  EXPECT_TRUE(results.at(0).array.equal(at::arange(3)));
}

TEST(RunnerResults, RefusesAString) {
  EXPECT_EQ(error_of([] { flatten_results(Tuple::create(1, "label")); }),
            "result[1]: a .npy file cannot hold str");
}

}  // namespace
}  // namespace sceneops::runner
