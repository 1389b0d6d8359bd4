// The public C++ functions, as a program without Python uses them.

#include "ops/correlation/correlation.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/ones.h>
#include <gtest/gtest.h>

#include <vector>

namespace sceneops {
namespace {

using Values = std::vector<float>;

Values values_of(const at::Tensor& tensor) {
  const at::Tensor flat = tensor.detach().cpu().contiguous();
  return {flat.const_data_ptr<float>(), flat.const_data_ptr<float>() + flat.numel()};
}

bool has_gpu() {
  return at::detail::getCUDAHooks().hasCUDA() &&
         c10::Dispatcher::singleton()
             .findSchemaOrThrow("sceneops::correlation", "")
             .hasKernelForDispatchKey(c10::DispatchKey::CUDA);
}

class OnDevice : public testing::TestWithParam<c10::DeviceType> {
 protected:
  void SetUp() override {
    if (GetParam() == at::kCUDA && !has_gpu()) GTEST_SKIP() << "no GPU, or built without CUDA";
  }

  static at::TensorOptions options() { return at::device(GetParam()).dtype(at::kFloat); }

  // [[1, 2, 3], [4, 5, 6]] times `scale`.
  static at::Tensor ramp(int scale) {
    return at::arange(1, 7, options()).mul(scale).view({1, 1, 2, 3}).detach().requires_grad_();
  }
};

TEST_P(OnDevice, CorrelationHasValuesAndGradients) {
  const at::Tensor a = ramp(1);
  const at::Tensor b = ramp(10);
  const at::Tensor output = correlation(a, b, /*kernel_size=*/1, /*patch_size=*/3);
  ASSERT_EQ(output.sizes(), at::IntArrayRef({1, 3, 3, 2, 3}));
  EXPECT_EQ(values_of(output[0][1][1]), Values({10, 40, 90, 160, 250, 360}));
  EXPECT_EQ(values_of(output[0][1][2]), Values({20, 60, 0, 200, 300, 0}));
  EXPECT_EQ(values_of(output[0][0][0]), Values({0, 0, 0, 0, 50, 120}));
  output.sum().backward();
  EXPECT_EQ(values_of(a.grad()), Values({120, 210, 160, 120, 210, 160}));
  EXPECT_EQ(values_of(b.grad()), Values({12, 21, 16, 12, 21, 16}));
}

TEST_P(OnDevice, CorrelationTakesPairsAndWindows) {
  const at::Tensor output = correlation(ramp(1), ramp(10), /*kernel_size=*/2, /*patch_size=*/{1, 3},
                                        /*stride=*/2, /*padding=*/1);
  EXPECT_EQ(values_of(output), Values({0, 80, 0, 500, 10, 130, 160, 610, 20, 60, 200, 300}));
}

TEST_P(OnDevice, CostVolumeDividesAndActivates) {
  const at::Tensor ones = at::ones({1, 49, 2, 2}, options());
  const at::Tensor costs = cost_volume(ones, ones.neg(), /*radius=*/4, /*step=*/1,
                                       /*normalize=*/true, /*negative_slope=*/0.25);
  ASSERT_EQ(costs.sizes(), at::IntArrayRef({1, 81, 2, 2}));
  EXPECT_EQ(values_of(costs[0][40]), Values(4, -0.25));
  EXPECT_EQ(values_of(costs[0][41]), Values({-0.25, 0, -0.25, 0}));
}

TEST_P(OnDevice, WarpSamplesAndMasks) {
  const at::Tensor flow = at::ones({1, 2, 2, 3}, options());
  flow.select(1, 1).zero_();
  EXPECT_EQ(values_of(warp(ramp(1), flow, /*flow_scale=*/0.5)), Values({1.5, 2.5, 0, 4.5, 5.5, 0}));
  EXPECT_EQ(values_of(warp(ramp(1), flow, 0.5, /*mask_threshold=*/0.5)),
            Values({1.5, 2.5, 1.5, 4.5, 5.5, 3}));
}

TEST_P(OnDevice, ErrorsNameTheOperatorAndTheArgument) {
  try {
    correlation(ramp(1), ramp(1), 1, 1, /*stride=*/0);
    FAIL() << "stride 0 was accepted";
  } catch (const c10::ValueError& error) {
    EXPECT_EQ(error.msg(), "sceneops::correlation: stride must be positive, but got [0]");
  }
}

INSTANTIATE_TEST_SUITE_P(Correlation, OnDevice, testing::Values(at::kCPU, at::kCUDA),
                         [](const auto& info) { return c10::DeviceTypeName(info.param); });

}  // namespace
}  // namespace sceneops
