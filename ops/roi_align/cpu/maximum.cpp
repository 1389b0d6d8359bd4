#include "ops/common/cpu/parallel.h"
#include "ops/roi_align/kernels.h"

namespace sceneops::roi_align_ops {

template <>
void CpuKernels::maximum(c10::Device /*device*/, Scalar scalar, const MaximumParams& params) {
  constexpr int kChannels = 16;  // So many share the samples' positions.
  const Pooling& pooling = params.pooling;
  const int64_t groups = ceil_div(pooling.channels, kChannels);
  const auto pool = [&]<class T>(int64_t task, T) {
    const int64_t channel = task % groups * kChannels;
    const auto count = static_cast<int>(lesser<int64_t>(pooling.channels - channel, kChannels));
    for (int bin = 0; bin < pooling.bins(); ++bin) {
      params.pool<T, kChannels>(task / groups, channel, count, bin);
    }
  };
  const int64_t cost = int64_t{32} * kChannels * pooling.bins();
  parallel_ranges(pooling.rois * groups, cost, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      scalar == Scalar::kFloat64 ? pool(task, double{}) : pool(task, float{});
    }
  });
}

}  // namespace sceneops::roi_align_ops
