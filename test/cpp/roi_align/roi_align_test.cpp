// The public C++ function, as a program without Python uses it.

#include "ops/roi_align/roi_align.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>
#include <gtest/gtest.h>

namespace sceneops {
namespace {

at::Tensor ramp() {
  return at::arange(16, at::kFloat).view({1, 1, 4, 4});
}

at::Tensor whole_map() {
  return at::tensor({0.F, 0.F, 0.F, 4.F, 4.F}).view({1, 5});
}

TEST(RoiAlign, PoolsAndDifferentiates) {
  const at::Tensor input = ramp().requires_grad_();
  const at::Tensor output = roi_align(input, whole_map(), 1.0, 2, 2, 2, true);
  EXPECT_TRUE(output.flatten().equal(at::tensor({2.5F, 4.5F, 10.5F, 12.5F})));
  output.sum().backward();
  EXPECT_TRUE(input.grad().eq(0.25).all().item<bool>());
}

TEST(RoiAlign, RefusesBadArguments) {
  EXPECT_THROW(roi_align(ramp(), whole_map(), 1.0, 0, 2, 2, true), c10::ValueError);
}

}  // namespace
}  // namespace sceneops
