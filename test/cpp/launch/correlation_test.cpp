#include <array>

#include "ops/correlation/cuda/plan.h"
#include "ops/correlation/kernels.h"
#include "test/cpp/launch/launches.h"

namespace sceneops {
namespace {

TEST_P(Launches, TiledCorrelation) {
  using namespace correlation_ops;
  for (int round = 0; round < 20000 && !HasFailure(); ++round) {
    SCOPED_TRACE(round);
    Stencil stencil{up_to(64), up_to(600), up_to(300), up_to(150) * (coin() ? 4 : 1), {}, {}};
    stencil.vertical = {coin() ? 9 : up_to(45), std::min(up_to(5), stencil.height)};
    stencil.horizontal = {coin() ? stencil.vertical.count : up_to(200),
                          std::min(up_to(8), stencil.width)};
    Dtype dtype = any_dtype();
    if (is_half(dtype) && !has_mma_kernels(gpu_)) dtype = Dtype::kFloat32;
    const auto features = [&] { return accessor(stencil.channels, stencil.height, stencil.width); };
    const Accessor planes = accessor(stencil.shifts(), stencil.height, stencil.width, false);
    const Accessor first = features();
    const Accessor second = coin() ? first : features();

    stencil_forward(gpu_, {dtype, stencil, {}, first, second, planes});
    EXPECT_LE(fake::launches().back().threads,
              is_half(dtype) ? MmaForward::kMaxThreads
                             : FmaForward::max_threads(dtype == Dtype::kFloat64 ? 8 : 4));

    StencilBackwardParams backward{
        dtype, stencil, {}, planes, {}, {first, second}, {features(), features()}};
    if (is_half(dtype) && coin()) backward.signs = planes;
    if (coin()) backward.gradients[coin() ? 0 : 1] = {};
    stencil_backward(gpu_, backward);
  }
  // Or the cases would not have come near the limit.
  EXPECT_GT(most_shared_bytes(), std::min(gpu_.shared_bytes, 99 * 1024) * size_t{9} / 10);
}

TEST_P(Launches, DirectCorrelationAndWarp) {
  using namespace correlation_ops;
  for (int round = 0; round < kRounds; ++round) {
    const Dtype dtype = any_dtype();
    const Dtype opmath = is_half(dtype) ? Dtype::kFloat32 : dtype;
    const NchwSizes sizes{up_to(64), up_to(600), up_to(500), up_to(500)};
    const auto [channels, height, width] = std::array{sizes.channels, sizes.height, sizes.width};
    const Accessor nhwc{address(), channels * height * width, 1, width * channels, channels};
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
    direct_forward(gpu_, {opmath, geometry, nhwc, nhwc, address()});
    direct_backward(gpu_, {opmath, geometry, 0, address(), nhwc, nhwc});
    sum_windows(gpu_, {opmath, geometry, address(), address()});
    spread_windows(gpu_, {opmath, geometry, address(), address()});

    const Accessor input = accessor(channels, height, width);
    const Accessor flow = accessor(2, height, width);
    warp_forward(gpu_, {dtype, dtype, sizes, {}, input, flow, input});
    warp_backward(gpu_, {dtype, dtype, sizes, {}, input, flow, input, input, flow});
  }
  EXPECT_EQ(fake::launches().size(), size_t{6} * kRounds);
}

}  // namespace
}  // namespace sceneops
