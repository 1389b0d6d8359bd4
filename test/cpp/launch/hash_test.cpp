#include "ops/hash/kernels.h"
#include "test/cpp/launch/launches.h"

namespace sceneops {
namespace {

TEST_P(Launches, HashMutations) {
  using namespace hash_ops;
  for (int round = 0; round < kRounds; ++round) {
    Table table{};
    table.capacity = up_to(1 << 24);
    table.slot_count = slots_for(table.capacity);
    table.words = up_to(10);
    InsertParams params{};
    params.batch.count = up_to(1 << 22);
    EXPECT_EQ(insert(gpu_, table, params), InsertStatus::kDone);
    erase(gpu_, table, params.batch);
  }
  EXPECT_EQ(fake::launches().size(), size_t{2} * kRounds);
}

TEST(GreenContexts, ACooperativeGridFillsTheContextOrElseTheDevice) {
  for (const int green : {0, 16}) {
    const Gpu gpu = fake::use({"H100", 90, 132, 227, green});
    hash_ops::Batch batch{};
    batch.count = 1 << 20;
    hash_ops::erase(gpu, {}, batch);
    EXPECT_EQ(fake::launches().back().blocks, green == 0 ? 132U : 16U);
  }
}

}  // namespace
}  // namespace sceneops
