#include "ops/hash/cuda/launchers.h"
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
    Insertion insertion{};
    insertion.batch.count = up_to(1 << 22);
    Workspace memory = carver();
    EXPECT_EQ(cuda::launch_insert(gpu_, table, insertion, nullptr, memory), cudaSuccess);
    EXPECT_EQ(cuda::launch_erase(gpu_, table, insertion.batch, memory), cudaSuccess);
  }
}

TEST(GreenContexts, ACooperativeGridFillsTheContextOrElseTheDevice) {
  for (const int green : {0, 16}) {
    const Gpu gpu = fake::use({"H100", 90, 132, 227, green});
    hash_ops::Batch batch{};
    batch.count = 1 << 20;
    std::byte scratch{};
    Workspace memory(&scratch);
    ASSERT_EQ(hash_ops::cuda::launch_erase(gpu, {}, batch, memory), cudaSuccess);
    EXPECT_EQ(fake::launches().back().blocks, green == 0 ? 132U : 16U);
  }
}

}  // namespace
}  // namespace sceneops
