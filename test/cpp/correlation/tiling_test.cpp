// The CUDA kernels' division of work is host arithmetic, so it is tested here without a GPU.

#include "ops/correlation/cuda/tiling.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

#include "ops/correlation/cuda/plan.h"
#include "ops/correlation/route.h"

namespace sceneops::correlation_ops {
namespace {

class Requests {
 public:
  PlanRequest next(Dtype dtype) {
    Stencil stencil{up_to(8), up_to(300), up_to(70), up_to(300), {}, {}};
    stencil.vertical = {up_to(25), std::min(up_to(5), stencil.height)};
    stencil.horizontal = {up_to(130), std::min(up_to(8), stencil.width)};
    const int kibibytes = up_to(2) == 1 ? 227 : is_half(dtype) ? 99 : 48;
    return {stencil, dtype, up_to(2) == 1, up_to(2), up_to(150), kibibytes * 1024};
  }

 private:
  // Small values come often, since most corners are there.
  int up_to(int most) {
    const auto limit = random_() % 2 == 0 ? most : std::min(most, 10);
    return 1 + static_cast<int>(random_() % limit);
  }

  std::mt19937 random_{0};
};

void expect_shape(const Plan& plan, const PlanRequest& request, int width_unit, int height_unit,
                  int channel_unit) {
  EXPECT_EQ(request.stencil.horizontal.step % plan.spacing, 0);
  EXPECT_TRUE(plan.tile_width > 0 && plan.tile_width % width_unit == 0);
  EXPECT_TRUE(plan.tile_height > 0 && plan.tile_height % height_unit == 0);
  EXPECT_TRUE(plan.channels > 0 && plan.channels % channel_unit == 0);
  EXPECT_TRUE(plan.shift_rows > 0 && plan.shift_rows <= kMaxShiftRows);
  EXPECT_TRUE(plan.chunks > 0 && plan.groups > 0 && plan.stages >= 2);
}

TEST(Plans, StayWithinWhatTheMultiplyAddKernelsWereCompiledFor) {
  Requests requests;
  for (int round = 0; round < 20000 && !HasFailure(); ++round) {
    SCOPED_TRACE(round);
    const int bytes = round % 2 == 0 ? 4 : 8;
    const PlanRequest request = requests.next(bytes == 4 ? Dtype::kFloat32 : Dtype::kFloat64);
    const Plan forward = FmaForward::plan(request);
    expect_shape(forward, request, kRunPixels, 2, kBundleChannels);
    EXPECT_LE(FmaForward::threads(forward), FmaForward::max_threads(bytes));

    const Plan backward = FmaBackward::plan(request);
    expect_shape(backward, request, kRunPixels, 1, kBundleChannels * backward.groups);
    const int thread_channels = backward.channels / backward.groups;
    EXPECT_LE(thread_channels * bytes, 64);
    EXPECT_LE(FmaBackward::threads(backward), FmaBackward::max_threads(bytes, thread_channels));
    // Unlike the forward kernel, it has no other way to write rows that are not aligned.
    EXPECT_LE(staging_bytes(FmaBackward::threads(backward), thread_channels, bytes),
              static_cast<size_t>(request.shared_bytes));
  }
}

TEST(Plans, StayWithinWhatTheTensorCoreKernelsWereCompiledFor) {
  Requests requests;
  for (int round = 0; round < 20000 && !HasFailure(); ++round) {
    SCOPED_TRACE(round);
    const PlanRequest request = requests.next(Dtype::kFloat16);
    const Plan forward = MmaForward::plan(request);
    expect_shape(forward, request, kBandPixels, MmaForward::kWarpRows, kMmaChannels);
    EXPECT_LE(MmaForward::threads(forward), MmaForward::kMaxThreads);

    const Plan backward = MmaBackward::plan(request);
    expect_shape(backward, request, kBandPixels, MmaBackward::kWarpRows,
                 MmaBackward::kWarpChannels);
    EXPECT_LE(MmaBackward::threads(backward), MmaBackward::kMaxThreads);
  }
}

TEST(TileGrid, CoversEveryPixelOnce) {
  Requests requests;
  for (int round = 0; round < 200; ++round) {
    const PlanRequest request = requests.next(Dtype::kFloat32);
    const Plan plan = FmaForward::plan(request);
    const TileGrid grid(request.stencil, plan, /*parts=*/1);
    std::vector<int> visits(request.stencil.pixels());
    for (int block = 0; block < grid.blocks_per_image(); ++block) {
      const Tile tile = grid.tile(block, 0);
      for (int row = 0; row < std::min(plan.tile_height, tile.height - tile.row); ++row) {
        for (int column = 0; column < std::min(plan.tile_width, tile.width - tile.column);
             ++column) {
          ++visits.at((tile.y + row * tile.step_y) * request.stencil.width + tile.x +
                      column * tile.step_x);
        }
      }
    }
    ASSERT_EQ(visits, std::vector<int>(visits.size(), 1)) << round;
  }
}

TEST(ShiftGrid, PutsEveryShiftInOneSlotAtItsOwnDistance) {
  Requests requests;
  for (int round = 0; round < 1000; ++round) {
    const PlanRequest request = requests.next(Dtype::kFloat16);
    const Shifts& horizontal = request.stencil.horizontal;
    const Plan plan = MmaBackward::plan(request);
    const bool mirrored = round % 2 == 1;
    const int lowest = mirrored ? -horizontal.highest() : horizontal.lowest();
    const ShiftGrid grid(request.stencil, plan, /*slot_points=*/1, mirrored);
    std::vector<int> visits(request.stencil.shifts());
    for (int index = 0; index < grid.blocks(); ++index) {
      const ShiftBlock block = grid.block(index);
      for (int slot = 0; slot < plan.chunks * (kChunkSlots + 1); ++slot) {
        const int chunk = slot / (kChunkSlots + 1);
        const int point = slot % (kChunkSlots + 1);
        const int v = grid.shift_at(block, chunk, point);
        if (v < 0) continue;
        ASSERT_TRUE(v >= block.v_begin && v < block.v_end) << round;
        ASSERT_EQ(block.column_offset + chunk * kChunkSlots + point, (lowest + v) * plan.spacing);
        for (int u = 0; u < block.u_count; ++u)
          ++visits.at((block.u_begin + u) * horizontal.count + v);
      }
    }
    ASSERT_EQ(visits, std::vector<int>(visits.size(), 1)) << round;
  }
}

Geometry square(int taps, int stride, int padding, int step = 1) {
  constexpr int kSide = 64;
  const Windows windows{taps, stride, padding, 1, (kSide + 2 * padding - taps) / stride + 1};
  return {{1, 32, kSide, kSide, {9, step}, {9, step}}, windows, windows};
}

TEST(Route, TakesTheTiledKernelsUnlessMostOfTheirWorkWouldBeWasted) {
  EXPECT_EQ(choose_route(square(1, 1, 0), /*is_cpu=*/false), Route::kStencil);
  EXPECT_EQ(choose_route(square(1, 1, 0, /*step=*/4), /*is_cpu=*/false), Route::kStencil);
  EXPECT_EQ(choose_route(square(3, 1, 1), /*is_cpu=*/false), Route::kWindowedStencil);
  EXPECT_EQ(choose_route(square(1, 2, 0), /*is_cpu=*/false), Route::kWindowedStencil);
  EXPECT_EQ(choose_route(square(1, 8, 0), /*is_cpu=*/false), Route::kDirect);
  EXPECT_EQ(choose_route(square(1, 1, 0, /*step=*/40), /*is_cpu=*/false), Route::kDirect);
}

TEST(Route, OnTheCpuSumsWindowsOnlyIfChannelsShareTheirCost) {
  Geometry geometry = square(1, 2, 0);
  EXPECT_EQ(choose_route(geometry, /*is_cpu=*/true), Route::kWindowedStencil);
  geometry.stencil.channels = 1;
  EXPECT_EQ(choose_route(geometry, /*is_cpu=*/true), Route::kDirect);
}

TEST(Route, KnowsWhenWindowsMissPixels) {
  EXPECT_TRUE(windows_cover_image(square(3, 2, 1)));
  EXPECT_FALSE(windows_cover_image(square(3, 2, 0)));
  EXPECT_FALSE(windows_cover_image(square(1, 1, -1)));
}

}  // namespace
}  // namespace sceneops::correlation_ops
