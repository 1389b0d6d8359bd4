// The public C++ functions, as a program without Python uses them.

#include "ops/voxel/voxel.h"

#include <ATen/ops/tensor.h>
#include <gtest/gtest.h>

#include <vector>

namespace sceneops::voxel_ops {
namespace {

using Numbers = std::vector<double>;

Numbers numbers_in(const at::Tensor& tensor) {
  const at::Tensor values = tensor.detach().to(at::kDouble).contiguous();
  return {values.const_data_ptr<double>(), values.const_data_ptr<double>() + values.numel()};
}

constexpr double kSize[] = {1, 1, 1};
constexpr double kRange[] = {0, 0, 0, 2, 2, 1};

at::Tensor points() {
  return at::tensor({1.5F, 0.F, 0.F, 9.F, 0.F, 0.F, 0.F, 1.F, 0.F, 1.F, 0.F, 0.F}).view({4, 3});
}

TEST(Voxelize, NumbersVoxelsAsTheyAppear) {
  EXPECT_EQ(numbers_in(voxelize_dynamic(points(), kSize, kRange)),
            (Numbers{0, 0, 1, -1, -1, -1, 0, 1, 0, 0, 0, 1}));
  const auto [voxels, coors, num_points, point_to_voxel] = voxelize(points(), kSize, kRange, 1, 9);
  EXPECT_EQ(numbers_in(voxels), (Numbers{1.5, 0, 0, 0, 1, 0}));
  EXPECT_EQ(numbers_in(coors), (Numbers{0, 0, 1, 0, 1, 0}));
  EXPECT_EQ(numbers_in(num_points), (Numbers{1, 1}));
  EXPECT_EQ(numbers_in(point_to_voxel), (Numbers{0, -1, 1, 0}));
}

TEST(Voxelize, FeedsACanvasWithoutKnowingItsCount) {
  const auto [voxels, coors, num_points, point_to_voxel, count] =
      voxelize_padded(points().unsqueeze(0), kSize, kRange, 2, 3);
  EXPECT_EQ(numbers_in(count), Numbers{2});
  const at::Tensor features = num_points.unsqueeze(-1).to(at::kFloat);
  EXPECT_EQ(numbers_in(scatter_pillars(features, coors, 1, 2, 2)), (Numbers{0, 2, 1, 0}));
}

TEST(DynamicScatter, ReusesAGroupingAndDifferentiates) {
  const at::Tensor feats = at::tensor({5.F, 2.F, 5.F, 9.F}).view({4, 1}).requires_grad_();
  const at::Tensor coors = at::tensor({7, 3, 7, -1}).view({4, 1});
  const Grouping grouping = group_points(coors);
  const at::Tensor sums = reduce_groups(feats, grouping, "sum");
  EXPECT_EQ(numbers_in(gather_voxels(sums, grouping)), (Numbers{10, 2, 10, 0}));
  std::get<0>(dynamic_scatter(feats, coors)).sum().backward();
  EXPECT_EQ(numbers_in(feats.grad()), (Numbers{1, 1, 0, 0}));
}

TEST(Voxelize, RefusesBadArguments) {
  EXPECT_THROW(voxelize(points(), kSize, kRange, 0, 9), c10::ValueError);
  EXPECT_THROW(group_points(points()), c10::TypeError);
}

}  // namespace
}  // namespace sceneops::voxel_ops
