#include <ATen/OpMathType.h>

#include "ops/grid/reconstruction/cpu/each.h"
#include "ops/grid/reconstruction/kernels.h"

namespace sceneops::grid_ops::reconstruction {
namespace cpu {
namespace {

// A slice is the cells of one block with the same z.
template <class T, int kChannels>
void fuse_slices(const FusionJob& shared, int64_t begin, int64_t end) {
  using Real = at::opmath_type<T>;
  const FusionJob job = shared;  // The compiler knows that no write changes a copy.
  const int side = job.volume.side();
  for (int64_t slice = begin; slice < end; ++slice) {
    const auto block = static_cast<int>(slice / side);
    const auto z = static_cast<int>(slice % side);
    if (!job.volume.is_live(block)) continue;
    const BlockView<Real> view(job.volume, job.projection, block);
    if (!view.may_be_seen(side, job.depth)) continue;
    for (int y = 0, cell = z * side * side; y < side; ++y) {
      for (int x = 0; x < side; ++x, ++cell) {
        const auto sighting = job.sight(view, x, y, z);
        if (!sighting.is_seen) continue;
        const auto update =
            job.update<kChannels, Real>(sighting, job.value_at<T>(block, cell, kWeightChannel));
        for (int channel = 0; channel < kChannels; ++channel) {
          T& value = job.value_at<T>(block, cell, channel);
          value = update.applied(channel, value);
        }
        if (kChannels == kPlainChannels && update.share == 1)
          job.mark_uncoloured<T, Real>(block, cell);
      }
    }
  }
}

template <int kChannels>
auto slices_loop(Dtype dtype) {
  return dtype == Dtype::kFloat16    ? fuse_slices<c10::Half, kChannels>
         : dtype == Dtype::kBFloat16 ? fuse_slices<c10::BFloat16, kChannels>
         : dtype == Dtype::kFloat32  ? fuse_slices<float, kChannels>
                                     : fuse_slices<double, kChannels>;
}

}  // namespace
}  // namespace cpu

template <>
void CpuKernels::fuse(c10::Device /*device*/, const FusionJob& job, const Camera* /*camera*/) {
  constexpr int64_t kCellCost = 16;
  const auto loop = job.color.data ? cpu::slices_loop<kColouredChannels>(job.dtype)
                                   : cpu::slices_loop<kPlainChannels>(job.dtype);
  const int64_t side = job.volume.side();
  balanced_ranges(job.volume.table.capacity * side, side * side * kCellCost,
                  [&](int64_t begin, int64_t end) { loop(job, begin, end); });
}

template <>
void CpuKernels::cover(c10::Device /*device*/, const CoverJob& job) {
  cpu::run_each(job, int64_t{job.depth.height} * job.depth.width, true);
}

}  // namespace sceneops::grid_ops::reconstruction
