// The public C++ functions, as a program without Python uses them.

#include "ops/chamfer/chamfer.h"

#include <ATen/ops/tensor.h>
#include <gtest/gtest.h>

namespace sceneops {
namespace {

at::Tensor line(at::ArrayRef<float> positions) {
  return at::tensor(positions).view({1, -1, 1});
}

TEST(Chamfer, FindsBothDirectionsAndDifferentiates) {
  const at::Tensor x = line({0, 3}).requires_grad_();
  const auto [dist1, dist2, idx1, idx2] = chamfer(x, line({1, -1, 5}));
  EXPECT_TRUE(dist1[0].equal(at::tensor({1.F, 4.F})));
  EXPECT_TRUE(idx1[0].eq(0).all().item<bool>());
  EXPECT_TRUE(idx2[0].equal(at::tensor({0, 0, 1}, at::kLong)));
  dist1.sum().backward();
  EXPECT_TRUE(x.grad().equal(line({-2, 4})));
}

TEST(Knn, PadsPastTheLastPoint) {
  const auto [dist, idx] = knn(line({0}), line({2, -1}), 3, std::nullopt, std::nullopt, 1);
  EXPECT_TRUE(dist.flatten().equal(at::tensor({1.F, 2.F, 0.F})));
  EXPECT_TRUE(idx.flatten().equal(at::tensor({1, 0, -1}, at::kLong)));
  EXPECT_THROW(knn(line({0}), line({1}), -1), c10::ValueError);
}

}  // namespace
}  // namespace sceneops
