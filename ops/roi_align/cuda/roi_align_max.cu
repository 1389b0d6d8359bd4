// A thread finds the largest sample of one bin in one channel.

#include "ops/common/cuda/for_each.cuh"
#include "ops/roi_align/max_pooler.h"

namespace sceneops::roi_align_ops {
namespace {

template <class T>
struct PoolBin : MaxPooler<T> {
  __device__ __forceinline__ void operator()(int64_t plane, int64_t bin) const {
    const int64_t channels = this->pooling.channels;
    this->template pool<1>(plane / channels, plane % channels, 1, static_cast<int>(bin));
  }
};

}  // namespace

void pool_max(const Gpu& gpu, const MaxParams& params) {
  const Pooling& pooling = params.pooling;
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    for_each_in_rows(gpu, pooling.rois * pooling.channels, pooling.bins(), PoolBin<T>{{params}});
  });
}

}  // namespace sceneops::roi_align_ops
