// TSDF fusion on the CPU. Threads take z slices of blocks, and update one cell at a time.

// Two header-only types, for their conversions.
#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include "ops/common/cpu/parallel.h"
#include "ops/grid/reconstruction/kernels.h"

namespace sceneops::grid_ops {
namespace {

template <class T, int kChannels>
void integrate_slices(const IntegrateParams& shared, int64_t begin, int64_t end) {
  using Real = OpMath<T>;
  const IntegrateParams params = shared;  // A local copy cannot alias the stores.
  const int side = params.volume.side();
  for (int64_t slice = begin; slice < end; ++slice) {
    const auto block = static_cast<int>(slice / side);
    const auto z = static_cast<int>(slice % side);
    if (!params.volume.is_live(block)) continue;
    const BlockProjection<Real> view(params.volume, params.projection, block);
    if (!view.may_intersect_frustum(side, params.depth)) continue;
    for (int y = 0, cell = z * side * side; y < side; ++y) {
      for (int x = 0; x < side; ++x, ++cell) {
        const auto observation = params.observe(view, x, y, z);
        if (!observation.is_observed) continue;
        const auto update = params.update<kChannels, Real>(
            observation, params.value_at<T>(block, cell, kWeightChannel));
        for (int channel = 0; channel < kChannels; ++channel) {
          T& value = params.value_at<T>(block, cell, channel);
          value = update.applied(channel, value);
        }
        if (kChannels == kPlainChannels && update.rate == 1)
          params.mark_uncoloured<T, Real>(block, cell);
      }
    }
  }
}

template <int kChannels>
auto slices_loop(Dtype dtype) {
  return dtype == Dtype::kFloat16    ? integrate_slices<c10::Half, kChannels>
         : dtype == Dtype::kBFloat16 ? integrate_slices<c10::BFloat16, kChannels>
         : dtype == Dtype::kFloat32  ? integrate_slices<float, kChannels>
                                     : integrate_slices<double, kChannels>;
}

}  // namespace

void integrate(Cpu /*cpu*/, const IntegrateParams& params, const Camera* /*camera*/) {
  constexpr int64_t kCellCost = 16;
  const auto loop = params.color.data ? slices_loop<kColouredChannels>(params.dtype)
                                      : slices_loop<kPlainChannels>(params.dtype);
  const int64_t side = params.volume.side();
  balanced_ranges(params.volume.table.capacity * side, side * side * kCellCost,
                  [&](int64_t begin, int64_t end) { loop(params, begin, end); });
}

void find_depth_boxes(Cpu cpu, const DepthBoxesParams& params) {
  constexpr int64_t kPixelCost = 256;
  for_each_item(cpu, int64_t{params.depth.height} * params.depth.width, kPixelCost, params);
}

}  // namespace sceneops::grid_ops
