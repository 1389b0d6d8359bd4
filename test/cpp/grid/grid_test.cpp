#include "ops/grid/grid.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <gtest/gtest.h>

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

}  // namespace
}  // namespace sceneops
