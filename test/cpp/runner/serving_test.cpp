// The parts behind --threads and packages that need no model.

#include <ATen/ops/zeros.h>
#include <gtest/gtest.h>

#include <iostream>
#include <latch>
#include <string>
#include <vector>

#include "runner/error.h"
#include "runner/expectation.h"
#include "runner/json.h"
#include "runner/package_errors.h"
#include "runner/package_target.h"
#include "runner/signature.h"
#include "runner/workers.h"

namespace sceneops::runner {
namespace {

template <typename Action>
std::string complaint(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "none";
}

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
    fail("thread ", i);
  };
  EXPECT_EQ(complaint([&] { workers.run(task); }), "thread 1");
}

TEST(RunnerExpectation, NamesEachKindOfDifference) {
  const at::Tensor zeros = at::zeros({2, 3});
  const std::vector<Result> expected = {{"a", zeros}};
  const auto difference = [&](const std::vector<Result>& actual) {
    EXPECT_NE(digest_results(actual), digest_results(expected));
    return complaint([&] { require_equal(actual, expected); });
  };
  EXPECT_EQ(difference({}), "there are 0 results, not 1");
  EXPECT_EQ(difference({{"b", zeros}}), "b came instead of a");
  EXPECT_EQ(difference({{"a", zeros.view({3, 2})}}), "a is float32 (3, 2), not float32 (2, 3)");
  EXPECT_EQ(difference({{"a", zeros.to(at::kInt)}}), "a is int32 (2, 3), not float32 (2, 3)");
  EXPECT_EQ(difference({{"a", zeros.neg()}}), "a differs in 6 of 6 values");
}

TEST(RunnerSignature, ChecksDtypeRankAndSizes) {
  const auto parameters = parse_signature("x float32 N0 N0 2;scale float32");
  const auto verdict = [&](const at::Tensor& x) {
    const std::vector<NamedArray> arrays = {{"x.npy", x}, {"scale.npy", at::zeros({})}};
    return complaint([&] { check_signature(parameters, arrays); });
  };
  const std::string misfit =
      "argument 'x': x.npy: the package was compiled for float32 (N0, N0, 2)";
  EXPECT_EQ(verdict(at::zeros({5, 5, 2})), "none");
  EXPECT_EQ(verdict(at::zeros({5, 4, 2})), misfit + ", got float32 (5, 4, 2)");
  EXPECT_EQ(verdict(at::zeros({5, 5, 3})), misfit + ", got float32 (5, 5, 3)");
  EXPECT_EQ(verdict(at::zeros({5, 5, 2, 0})), misfit + ", got float32 (5, 5, 2, 0)");
  EXPECT_EQ(verdict(at::zeros({5, 5, 2}, at::kDouble)), misfit + ", got float64 (5, 5, 2)");
}

TEST(RunnerSignature, AnImageMayHaveEitherDtype) {
  const auto verdict = [](at::ScalarType dtype) {
    const std::vector<NamedArray> arrays = {{"x.npy", at::zeros({2}, dtype)}};
    return complaint([&] { check_signature(parse_signature("x float32|uint8 2"), arrays); });
  };
  EXPECT_EQ(verdict(at::kFloat), "none");
  EXPECT_EQ(verdict(at::kByte), "none");
  EXPECT_EQ(
      verdict(at::kChar),
      "argument 'x': x.npy: the package was compiled for float32 or uint8 (2,), got int8 (2,)");
}

TEST(RunnerJson, ReadsNestedValuesAndRefusesACutOffText) {
  const std::string text = R"([1, {"a": null, "b": ["x\"]\\", []]}])";
  const Json json = parse_json(text);
  EXPECT_EQ(json.items.at(1).at("a").text, "null");
  EXPECT_EQ(json.items.at(1).at("b").items.at(0).text, R"(x"]\)");
  for (size_t size = 0; size < text.size(); ++size) {
    EXPECT_EQ(complaint([&] { parse_json(text.substr(0, size)); }), "JSON ends early");
  }
}

TEST(RunnerPackageErrors, AnOperatorsFailureCountsThoughNothingIsThrown) {
  const auto print = [] {
    std::cerr << "[E shim.cpp:1] Exception in aoti_torch: full\nframe #0\n";
  };
  EXPECT_EQ(complaint([&] { with_package_errors(print); }), "full");
}

TEST(RunnerPackageErrors, OtherTextIsPassedOn) {
  testing::internal::CaptureStderr();
  with_package_errors([] { std::cerr << "a warning" << '\n'; });
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "a warning\n");
}

TEST(RunnerPackageTarget, NamesTheGpuThatThePackageIsFor) {
  const PackageMetadata metadata = {{"AOTI_COMPUTE_CAPABILITY", "90"}};
  EXPECT_EQ(wrong_gpu_note(metadata, "CUDA driver error: no kernel image is available"),
            "; the package was compiled for sm_90, so export it again here");
  EXPECT_EQ(wrong_gpu_note(metadata, "CUDA driver error: out of memory"), "");
}

}  // namespace
}  // namespace sceneops::runner
