// scripts/check-threads runs this under ThreadSanitizer.

#include <ATen/ops/cat.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros.h>
#include <gtest/gtest.h>

#include <random>
#include <thread>

#include "ops/grid/grid.h"
#include "ops/hash/engine.h"

namespace sceneops {
namespace {

constexpr int kSharers = 8;
constexpr int kTurns = 40;
constexpr int kBatchRows = 200;

// Keys that no other thread or turn has.
at::Tensor keys_of_turn(int thread, int turn) {
  std::vector<int> words;
  for (int row = 0; row < kBatchRows; ++row) words.insert(words.end(), {thread, turn, row});
  return at::from_blob(words.data(), {kBatchRows, 3}, at::kInt).clone();
}

// A growing map whose rows, a cell each, repeat their keys. Returns the keys that must be left.
at::Tensor share_map(ASHEngine& engine, const at::Tensor& cells, int thread) {
  std::mt19937 random(thread);
  const auto [slots, keys, live, heap, meta] = engine.state();
  std::vector<at::Tensor> kept;
  for (int turn = 0; turn < kTurns; ++turn) {
    const at::Tensor added = keys_of_turn(thread, turn);
    hash_insert_growing_(slots, keys, live, heap, meta, added, added.to(at::kFloat).unsqueeze(1),
                         cells);
    const auto erased = static_cast<int64_t>(random() % kBatchRows);
    engine.erase(added.slice(0, 0, erased));
    kept.push_back(added.slice(0, erased));
    EXPECT_FALSE(std::get<1>(engine.find(added.slice(0, 0, erased))).any().item<bool>());

    const at::Tensor held = kept[random() % kept.size()];
    const at::Tensor values = held.to(at::kFloat);
    EXPECT_TRUE(
        std::get<2>(hash_lookup(slots, keys, meta, held, cells))[0].squeeze(1).equal(values));
    EXPECT_TRUE(std::get<0>(grid_interpolate(cells, values, slots, keys, meta, 1, "nearest"))
                    .equal(values));
    switch (random() % 16) {
      case 0:
        engine.reserve(engine.capacity() + 1);
        break;
      case 1:
        engine.verify();
        break;
      case 2:
        EXPECT_GE(engine.compact_state_dict().at("_size").item<int>(), held.size(0));
        break;
      case 3:
        if (turn > kTurns / 2) engine.resize(int64_t{kSharers} * kTurns * kBatchRows);
        break;
      default:
        break;
    }
  }
  return at::cat(kept);
}

TEST(Threads, EightShareAGrowingMapAndLoseNoKey) {
  const at::Tensor cells = at::zeros({16, 1, 3});
  ASHEngine engine(hash_create(3, 16, at::kInt, c10::kCPU), /*grow=*/true, {cells});
  std::vector<at::Tensor> kept(kSharers);
  std::vector<std::jthread> threads;
  threads.reserve(kSharers);
  for (int thread = 0; thread < kSharers; ++thread) {
    threads.emplace_back([&, thread] { kept[thread] = share_map(engine, cells, thread); });
  }
  threads.clear();
  const at::Tensor all = at::cat(kept);
  EXPECT_TRUE(std::get<1>(engine.find(all)).all().item<bool>());
  EXPECT_EQ(engine.size(), all.size(0));
  engine.verify();
}

}  // namespace
}  // namespace sceneops
