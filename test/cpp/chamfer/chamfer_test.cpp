// The public C++ functions, as a program without Python uses them, and the curve.

#include "ops/chamfer/chamfer.h"

#include <ATen/ops/tensor.h>
#include <gtest/gtest.h>

#include <array>
#include <cstdlib>
#include <map>

#include "ops/chamfer/curve.h"

namespace sceneops::chamfer_ops {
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

TEST(HilbertIndex, StepsFromEachCellToANeighbour) {
  constexpr int kSide = 8;
  std::map<uint64_t, std::array<int, 3>> cells;
  for (uint32_t i = 0; i < kSide * kSide * kSide; ++i) {
    uint32_t cell[] = {i % kSide, i / kSide % kSide, i / kSide / kSide};
    const std::array<int, 3> given{static_cast<int>(cell[0]), static_cast<int>(cell[1]),
                                   static_cast<int>(cell[2])};
    cells[hilbert_index(cell)] = given;
  }
  for (uint64_t index = 1; index < uint64_t{kSide} * kSide * kSide; ++index) {
    const auto& [a, b] = std::pair(cells.at(index - 1), cells.at(index));
    ASSERT_EQ(std::abs(a[0] - b[0]) + std::abs(a[1] - b[1]) + std::abs(a[2] - b[2]), 1);
  }
}

}  // namespace
}  // namespace sceneops::chamfer_ops
