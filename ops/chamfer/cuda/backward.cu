// A thread takes one coordinate of one query, and adds to its neighbours' gradients atomically.

#include "ops/chamfer/kernels.h"
#include "ops/common/cuda/for_each.cuh"

namespace sceneops::chamfer_ops {
namespace {

struct Backpropagate {
  BackwardParams params;
  Divider cloud_size;

  __device__ __forceinline__ void operator()(int64_t query, int64_t axis) const {
    params.backpropagate<float>(cloud_size.divide(static_cast<int>(query)), query, axis,
                                [](float* sum, float term) { atomicAdd(sum, term); });
  }
};

}  // namespace

void distance_backward(const Gpu& gpu, const BackwardParams& params) {
  const int size = params.search.queries.size;
  for_each_in_rows(gpu, int64_t{params.search.batch} * size, params.search.dims,
                   Backpropagate{params, Divider(size)});
}

}  // namespace sceneops::chamfer_ops
