// A thread finds the largest sample of one bin in one channel.

#include "ops/common/cuda/rows.cuh"
#include "ops/roi_align/cuda/launchers.h"

namespace sceneops::roi_align_ops {
namespace {

template <class T>
struct PoolMaximum {
  MaximumParams params;

  __device__ __forceinline__ void operator()(int64_t plane, int64_t bin) const {
    const int64_t channels = params.pooling.channels;
    params.pool<T, 1>(plane / channels, plane % channels, 1, static_cast<int>(bin));
  }
};

}  // namespace

cudaError_t launch_maximum(Scalar scalar, const MaximumParams& params, const Gpu& gpu) {
  const int64_t planes = params.pooling.rois * params.pooling.channels;
  const int bins = params.pooling.bins();
  return scalar == Scalar::kFloat64 ? for_each_unit(gpu, planes, bins, PoolMaximum<double>{params})
                                    : for_each_unit(gpu, planes, bins, PoolMaximum<float>{params});
}

}  // namespace sceneops::roi_align_ops
