#include "ops/chamfer/cuda/launchers.h"
#include "ops/common/cuda/for_each.cuh"

namespace sceneops::chamfer_ops::cuda {
namespace {

struct Spread {
  GradientJob job;
  Divider cloud_size;

  __device__ __forceinline__ void operator()(int64_t query, int64_t axis) const {
    job.spread<float>(cloud_size.divide(static_cast<int>(query)), query, axis,
                      [](float* sum, float share) { atomicAdd(sum, share); });
  }
};

}  // namespace

cudaError_t launch_gradients(const Gpu& gpu, const GradientJob& job) {
  const int size = job.problem.queries.size;
  return for_each_in_rows(gpu, int64_t{job.problem.batch} * size, job.problem.dims,
                          Spread{job, Divider(size)});
}

}  // namespace sceneops::chamfer_ops::cuda
