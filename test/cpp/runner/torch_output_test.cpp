#include "runner/torch_output.h"

#include <gtest/gtest.h>

#include <iostream>

#include "test/cpp/error_of.h"

namespace sceneops::runner {
namespace {

TEST(RunnerTorchOutput, APrintedCauseReplacesAnErrorThatHasNone) {
  const auto fail_in_package = [] {
    std::cerr << "[E shim.cpp:1] Exception in aoti_torch: singular\nframe #0\n";
    serving::fail("forward failed: run_func_() API call failed at runner.cpp");
  };
  EXPECT_EQ(error_of([&] { with_printed_causes(fail_in_package); }), "forward failed: singular");
}

TEST(RunnerTorchOutput, OtherTextIsPrinted) {
  testing::internal::CaptureStderr();
  with_printed_causes([] { std::cerr << "a warning" << '\n'; });
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "a warning\n");
}

}  // namespace
}  // namespace sceneops::runner
