// Every launcher that asks for dynamic shared memory, or plans by the number of multiprocessors,
// against the limits of GPUs that the tests do not run on.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <random>
#include <string>

#include "ops/chamfer/cuda/launchers.h"
#include "ops/correlation/cuda/launchers.h"
#include "ops/grid/reconstruction/cuda/launchers.h"
#include "ops/hash/cuda/launchers.h"
#include "ops/nms/cuda/launchers.h"
#include "ops/roi_align/cuda/launchers.h"
#include "ops/voxel/cuda/launchers.h"
#include "test/cpp/launch/fake_runtime.h"

namespace sceneops {
namespace {

constexpr fake::Card kCards[] = {
    {"JetsonTX2", 62, 2, 48},       {"GTX1080", 61, 20, 48},
    {"V100", 70, 80, 96},           {"T4", 75, 40, 64},
    {"A100", 80, 108, 163},         {"RTX3050", 86, 16, 99},
    {"JetsonOrinNano", 87, 4, 163}, {"RTX4090", 89, 128, 99},
    {"H100", 90, 132, 227},         {"RTXPro6000", 120, 188, 99},
    {"H100Green", 90, 132, 227, 8}, {"RTX3050Green", 86, 16, 99, 1},
};

constexpr int kRounds = 300;

class Launches : public testing::TestWithParam<fake::Card> {
 protected:
  void TearDown() override { EXPECT_FALSE(fake::launches().empty()); }

  // Spread over all magnitudes.
  int up_to(int most) {
    const int limit = random_() % 2 == 0 ? most : std::max(most >> random_() % 12, 1);
    return 1 + static_cast<int>(random_() % limit);
  }

  bool coin() { return random_() % 2 == 0; }
  int real_bytes() { return coin() ? 4 : 8; }
  Scalar any_scalar() { return static_cast<Scalar>(random_() % 4); }

  // Launchers look at the alignment of addresses, and at nothing behind them.
  void* address() { return memory_; }
  Carver carver() { return Carver(memory_); }

  // Planar or channels-last, and now and then at an address that allows no vector access.
  Maps maps(int64_t channels, int64_t height, int64_t width, bool may_be_channels_last = true) {
    void* const data = memory_ + (random_() % 4 == 0 ? 8 : 0);
    const int64_t image = channels * height * width;
    if (may_be_channels_last && coin()) return {data, image, 1, width * channels, channels};
    return {data, image, height * width, width, 1};
  }

  static size_t most_shared_bytes() {
    return std::ranges::max(fake::launches(), {}, &fake::Launch::shared_bytes).shared_bytes;
  }

  const Gpu gpu_ = fake::use(GetParam());

 private:
  std::mt19937 random_{0};
  alignas(256) std::byte memory_[256]{};
};

INSTANTIATE_TEST_SUITE_P(Cards, Launches, testing::ValuesIn(kCards),
                         [](const auto& card) { return std::string(card.param.name); });

TEST_P(Launches, TiledCorrelation) {
  using namespace correlation_ops;
  for (int round = 0; round < 20000 && !HasFailure(); ++round) {
    SCOPED_TRACE(round);
    Stencil stencil{up_to(64), up_to(600), up_to(300), up_to(150) * (coin() ? 4 : 1), {}, {}};
    stencil.vertical = {coin() ? 9 : up_to(45), std::min(up_to(5), stencil.height)};
    stencil.horizontal = {coin() ? stencil.vertical.count : up_to(200),
                          std::min(up_to(8), stencil.width)};
    Scalar scalar = any_scalar();
    if (is_half(scalar) && !has_mma_kernels()) scalar = Scalar::kFloat32;
    const auto features = [&] { return maps(stencil.channels, stencil.height, stencil.width); };
    const Maps planes = maps(stencil.shifts(), stencil.height, stencil.width, false);
    const Maps first = features();
    const Maps second = coin() ? first : features();
    PlanRequest request{
        stencil,          scalar, is_channels_last(second, stencil), 1, gpu_.multiprocessors,
        gpu_.shared_bytes};

    const StencilForward forward{scalar, stencil, {}, first, second, planes};
    EXPECT_EQ(is_half(scalar) ? launch_mma_forward(forward, MmaForward::plan(request), gpu_)
                              : launch_fma_forward(forward, FmaForward::plan(request), gpu_),
              cudaSuccess);

    EXPECT_LE(fake::launches().back().threads,
              is_half(scalar) ? MmaForward::kMaxThreads
                              : FmaForward::max_threads(scalar == Scalar::kFloat64 ? 8 : 4));

    StencilBackward backward{
        scalar, stencil, {}, planes, {}, {first, second}, {features(), features()}};
    if (is_half(scalar) && coin()) backward.signs = planes;
    if (coin()) backward.gradients[coin() ? 0 : 1] = {};
    request.sides = backward.sides();
    EXPECT_EQ(is_half(scalar) ? launch_mma_backward(backward, MmaBackward::plan(request), gpu_)
                              : launch_fma_backward(backward, FmaBackward::plan(request), gpu_),
              cudaSuccess);
  }
  // Or the cases would not have come near the limit.
  EXPECT_GT(most_shared_bytes(), std::min(gpu_.shared_bytes, 99 * 1024) * size_t{9} / 10);
}

TEST_P(Launches, DirectCorrelationAndWarp) {
  using namespace correlation_ops;
  for (int round = 0; round < kRounds; ++round) {
    const Scalar scalar = any_scalar();
    const MapSizes sizes{up_to(64), up_to(600), up_to(500), up_to(500)};
    const auto [channels, height, width] = std::array{sizes.channels, sizes.height, sizes.width};
    const Maps packed{address(), channels * height * width, 1, width * channels, channels};
    Geometry geometry{{sizes.images,
                       static_cast<int>(channels),
                       static_cast<int>(height),
                       static_cast<int>(width),
                       {up_to(21), 1},
                       {up_to(21), 1}},
                      {},
                      {}};
    geometry.rows.count = geometry.stencil.height;
    geometry.columns.count = geometry.stencil.width;
    EXPECT_EQ(launch_direct_forward({scalar, geometry, packed, packed, address()}, gpu_),
              cudaSuccess);
    EXPECT_EQ(launch_direct_backward({scalar, geometry, 0, address(), packed, packed}, gpu_),
              cudaSuccess);

    const Maps input = maps(channels, height, width);
    const WarpTask task{scalar, scalar, sizes, {}, input, maps(2, height, width)};
    EXPECT_EQ(launch_warp_forward(task, input, gpu_), cudaSuccess);
    EXPECT_EQ(launch_warp_backward(task, input, input, task.flow, gpu_), cudaSuccess);
  }
}

TEST_P(Launches, RoiAlign) {
  using namespace roi_align_ops;
  for (int round = 0; round < 10 * kRounds; ++round) {
    Pooling pooling{};
    pooling.images = up_to(8);
    pooling.channels = up_to(600);
    pooling.height = pooling.width = up_to(300);
    pooling.rois = up_to(2000);
    pooling.pooled_height = up_to(200);
    pooling.pooled_width = up_to(200);
    pooling.sampling_ratio = up_to(300) - 1;
    const ChunkedMaps input =
        in_place(maps(pooling.channels, pooling.height, pooling.width), pooling.channels, 4);
    EXPECT_EQ(launch_forward(any_scalar(), pooling, input, address(), address(), gpu_),
              cudaSuccess);
  }
  // The kernel declares a few bytes of its own.
  EXPECT_LE(most_shared_bytes(), size_t{47} * 1024);
}

TEST_P(Launches, GridFilters) {
  using namespace grid_ops::reconstruction;
  for (int window = 1; window <= kMaxWindow; window += 2) {
    for (int round = 0; round < 40; ++round) {
      auto job = FilterJob();
      job.volume.grid_dim = Divider(coin() ? kTileSide : up_to(32));
      job.volume.table.capacity = up_to(100000);
      job.is_double = coin();
      job.channels = up_to(1000);
      job.window = window;
      job.weights = coin() ? address() : nullptr;
      EXPECT_EQ(cuda::launch_filter(gpu_, job), cudaSuccess);
    }
  }
}

TEST_P(Launches, HashMutations) {
  using namespace hash_ops;
  for (int round = 0; round < kRounds; ++round) {
    Table table{};
    table.capacity = up_to(1 << 24);
    table.slot_count = slots_for(table.capacity);
    table.words = up_to(10);
    Insertion insertion{};
    insertion.batch.count = up_to(1 << 22);
    Carver memory = carver();
    EXPECT_EQ(cuda::launch_insert(gpu_, table, insertion, nullptr, memory), cudaSuccess);
    EXPECT_EQ(cuda::launch_erase(gpu_, table, insertion.batch, memory), cudaSuccess);
  }
}

TEST_P(Launches, Voxels) {
  using namespace voxel_ops;
  for (int round = 0; round < kRounds; ++round) {
    Clouds clouds{};
    clouds.length = up_to(1 << 20);
    clouds.points = {address(), int64_t{clouds.length} * up_to(8), 4, real_bytes()};
    Assignment assignment{};
    assignment.max_points = up_to(100);
    assignment.max_voxels = up_to(40000);
    GroupingJob grouping{};
    grouping.coors = clouds.points;
    Carver memory = carver();
    EXPECT_EQ(cuda::launch_assign(gpu_, clouds, assignment, memory), cudaSuccess);
    EXPECT_EQ(cuda::launch_group(gpu_, grouping, memory, nullptr), cudaSuccess);
  }
}

TEST_P(Launches, Chamfer) {
  using namespace chamfer_ops;
  for (int round = 0; round < kRounds; ++round) {
    Problem problem{};
    problem.queries.size = up_to(1 << 20);
    problem.targets.size = up_to(1 << 20);
    problem.targets.distances = coin() ? address() : nullptr;
    problem.batch = up_to(32);
    problem.dims = 3;
    problem.element_bytes = 4;
    problem.norm = 2;
    problem.k = 1;
    Carver memory = carver();
    const cuda::Forests<float> forests(memory, problem, /*has_query_trees=*/true);
    EXPECT_EQ(cuda::build_forests(gpu_, problem, forests, memory), cudaSuccess);
    EXPECT_EQ(cuda::launch_nearest(gpu_, problem, forests, memory), cudaSuccess);
    EXPECT_EQ(cuda::launch_tiled(gpu_, problem, memory), cudaSuccess);
  }
}

TEST_P(Launches, Nms) {
  using namespace nms_ops;
  for (int round = 0; round < kRounds; ++round) {
    Problem problem{};
    problem.layout.images = up_to(32);
    problem.layout.rows = up_to(1 << 20);
    problem.boxes = problem.scores = {address(), real_bytes()};
    problem.is_rotated = coin();
    cuda::Sweep sweep{};
    sweep.order.capacity = problem.layout.rows;
    sweep.limit = up_to(1000);
    cuda::Pass pass{};
    pass.tree.size = problem.layout.rows;
    Carver memory = carver();
    EXPECT_EQ(cuda::merge_sort_scores(gpu_, problem, sweep.order, memory), cudaSuccess);
    EXPECT_EQ(cuda::launch_sweep(gpu_, problem, sweep, memory), cudaSuccess);
    EXPECT_EQ(cuda::list_suppressors(gpu_, problem, pass), cudaSuccess);
  }
}

TEST(GreenContexts, ACooperativeGridFillsTheContextOrElseTheDevice) {
  for (const int green : {0, 16}) {
    const Gpu gpu = fake::use({"H100", 90, 132, 227, green});
    hash_ops::Batch batch{};
    batch.count = 1 << 20;
    std::byte scratch{};
    Carver memory(&scratch);
    ASSERT_EQ(hash_ops::cuda::launch_erase(gpu, {}, batch, memory), cudaSuccess);
    EXPECT_EQ(fake::launches().back().blocks, green == 0 ? 132U : 16U);
  }
}

}  // namespace
}  // namespace sceneops
