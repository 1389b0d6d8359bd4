#pragma once

#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDAException.h>

#include "ops/common/cuda/no_code_message.h"

namespace sceneops {

// Raises unless a launch or another call on the current device succeeded.
inline void check(cudaError_t status) {
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction) {
    cudaGetLastError();  // Or torch's next launch would report it again.
    const cudaDeviceProp& gpu = *at::cuda::getCurrentDeviceProperties();
    TORCH_CHECK(false, no_code_message(gpu.name, gpu.major, gpu.minor, SCENEOPS_ARCHITECTURES));
  }
  if (status == cudaErrorNotSupported) {
    const cudaDeviceProp& gpu = *at::cuda::getCurrentDeviceProperties();
    TORCH_CHECK(gpu.cooperativeLaunch != 0,
                no_cooperative_launch_message(gpu.name, gpu.major, gpu.minor));
  }
  C10_CUDA_CHECK(status);
}

}  // namespace sceneops
