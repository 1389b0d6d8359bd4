#include "ops/grid/grid.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/eye.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>
#include <gtest/gtest.h>

#include "ops/grid/reconstruction.h"
#include "ops/hash/engine.h"

namespace sceneops {
namespace {

TEST(Grid, InterpolatesAcrossBlocksWithGradients) {
  const at::Tensor x = at::full({1, 3}, 0.25).requires_grad_();
  ASHEngine engine(3, 8);
  engine.insert_keys(grid_blocks(x, 1, at::kInt));
  const auto [slots, keys, live, heap, meta] = engine.state();
  // Blocks come with x fastest, so each cell holds x + 2y + 4z.
  const at::Tensor embeddings = at::arange(8, at::kFloat).view({8, 1, 1});
  const auto [features, masks] = grid_interpolate(embeddings, x, slots, keys, meta, 1, "linear");
  EXPECT_TRUE(masks.item<bool>());
  EXPECT_FLOAT_EQ(features.item<float>(), 1.75F);
  features.sum().backward();
  EXPECT_FLOAT_EQ(x.grad()[0][2].item<float>(), 4);
}

TEST(Grid, MasksARowWithAnAbsentCornerAndTraversesExactly) {
  const at::Tensor x = at::full({1, 3}, 0.75);
  ASHEngine engine(3, 1);
  engine.insert_keys(grid_blocks(x, 1, at::kInt, 0));
  const auto [slots, keys, live, heap, meta] = engine.state();
  const auto [features, masks] = grid_interpolate(at::zeros({1, 1, 1}), x, slots, keys, meta, 1);
  EXPECT_FALSE(masks.item<bool>());
  const auto [near, far] =
      grid_ray_find_near_far(x.neg(), x.mul(4), slots, keys, live, meta, 1, 0, 9);
  EXPECT_FLOAT_EQ(near.item<float>(), 0.25F);
  EXPECT_FLOAT_EQ(far.item<float>(), 1.75F / 3);
}

TEST(Grid, FusesAWallIntoAMesh) {
  const at::Tensor depth = at::full({4, 4}, 4.5);
  const at::Tensor intrinsics = at::eye(3);
  const at::Tensor pose = at::eye(4);
  ASHEngine engine(3, 200);
  engine.insert_keys(grid_depth_blocks(depth, intrinsics, pose, 4, at::kInt, 2));
  const auto [slots, keys, live, heap, meta] = engine.state();
  const at::Tensor cells = at::zeros({200, 64, 2});
  grid_integrate_(cells, depth, intrinsics, pose, slots, keys, live, meta, 4, 2);
  const auto [vertices, triangles] =
      grid_marching_cubes(cells.select(2, 0), cells.select(2, 1), slots, keys, live, meta, 4);
  // At z = 4 the picture holds 16 x 16 cells.
  EXPECT_EQ(triangles.size(0), 2 * 15 * 15);
  EXPECT_TRUE(vertices.select(1, 2).eq(4.5).all().item<bool>());
}

}  // namespace
}  // namespace sceneops
