#include "ops/common/cpu/parallel.h"
#include "ops/roi_align/max_pooler.h"

namespace sceneops::roi_align_ops {

void pool_max(Cpu /*cpu*/, const MaxParams& params) {
  constexpr int kChannels = 16;  // So many share the samples' positions.
  const Pooling& pooling = params.pooling;
  const int64_t groups = ceil_div(pooling.channels, kChannels);
  const int64_t cost = int64_t{32} * kChannels * pooling.bins();
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    const MaxPooler<T> pooler{params};
    parallel_ranges(pooling.rois * groups, cost, [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t channel = item % groups * kChannels;
        const auto count = static_cast<int>(min<int64_t>(pooling.channels - channel, kChannels));
        for (int bin = 0; bin < pooling.bins(); ++bin) {
          pooler.template pool<kChannels>(item / groups, channel, count, bin);
        }
      }
    });
  });
}

}  // namespace sceneops::roi_align_ops
