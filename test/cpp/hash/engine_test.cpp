#include "ops/hash/engine.h"

#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <gtest/gtest.h>

namespace sceneops {
namespace {

at::Tensor key_column(at::IntArrayRef values) {
  return at::tensor(values).to(at::kInt).unsqueeze(1);
}

bool has_indices(const ASHEngine& engine, at::IntArrayRef keys, at::IntArrayRef expected) {
  const auto [indices, found] = engine.find(key_column(keys));
  return found.all().item<bool>() && indices.equal(at::tensor(expected));
}

TEST(Engine, ReusesErasedIndicesAndRefusesOverflow) {
  ASHEngine engine(1, 4);
  engine.insert_keys(key_column({5, 2, 5, 9, 2}));
  EXPECT_TRUE(has_indices(engine, {5, 2, 9}, {0, 1, 2}));
  EXPECT_THROW(engine.insert_keys(key_column({3, 4})), c10::Error);
  engine.insert_keys(key_column({3, 4}), /*check=*/false);
  EXPECT_EQ(engine.failed_inserts(), 1);
  engine.erase(key_column({5}));
  engine.insert_keys(key_column({3, 4}));
  EXPECT_TRUE(engine.keys().equal(key_column({3, 2, 9, 4})));
  engine.verify();
  engine.clear();
  EXPECT_EQ(engine.size(), 0);
}

TEST(Engine, CarriesValuesThroughAResize) {
  ASHEngine engine(1, 3);
  const ASHEngine::Named old_rows{{"a", at::zeros({3}, at::kLong)}};
  const ASHEngine::Named new_rows{{"a", at::zeros({2}, at::kLong)}};
  engine.insert(key_column({7, 8, 9}), {{"a", at::tensor(at::IntArrayRef{70, 80, 90})}}, old_rows);
  engine.erase(key_column({7}));
  EXPECT_THROW(engine.resize(2, old_rows, {{"b", new_rows.at("a")}}), c10::ValueError);
  engine.resize(2, old_rows, new_rows);
  EXPECT_TRUE(has_indices(engine, {8, 9}, {0, 1}));
  EXPECT_TRUE(new_rows.at("a").equal(at::tensor(at::IntArrayRef{80, 90})));
}

TEST(Engine, GrowsCopiesAndLoads) {
  ASHEngine engine(1, 1, c10::kCPU, at::kLong, /*grow=*/true);
  engine.insert_keys(key_column({4, 5, 6}));
  const ASHEngine copy = engine.to(c10::kCPU);
  engine.erase(key_column({4}));
  EXPECT_EQ(copy.size(), 3);

  ASHEngine loaded(1, engine.capacity());
  loaded.load_state_dict(engine.state_dict());
  EXPECT_TRUE(has_indices(loaded, {5, 6}, {1, 2}));
  EXPECT_THROW(ASHEngine(1, 9).load_state_dict(engine.state_dict()), c10::ValueError);
}

}  // namespace
}  // namespace sceneops
