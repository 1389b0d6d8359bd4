#include "ops/nms/kernels.h"

#include "ops/common/cuda/runtime.h"
#include "ops/common/torch/launch.h"
#include "ops/nms/cuda/pipelines.h"

namespace sceneops::nms_ops {

template <>
int64_t CudaKernels::suppress(c10::Device device, const Problem& problem, int64_t* kept) {
  const GpuScope scope(device);
  TORCH_CHECK(may_synchronize(device),
              "sceneops: a CUDA graph cannot capture nms, batched_nms or nms_rotated, which wait "
              "for the size of their result; use nms_padded");
  return cuda::suppress(scope.gpu(), problem, kept);
}

template <>
void CudaKernels::detect(c10::Device device, const Problem& problem, const DetectionRows& rows) {
  const GpuScope scope(device);
  cuda::detect(scope.gpu(), problem, rows);
}

template <>
void CudaKernels::rotated_ious(c10::Device device, const IouProblem& problem) {
  const GpuScope scope(device);
  check(cuda::write_rotated_ious(scope.gpu(), problem));
}

}  // namespace sceneops::nms_ops
