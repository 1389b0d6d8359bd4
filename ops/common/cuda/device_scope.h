#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDAGuard.h>

#include "ops/common/cuda/check.h"
#include "ops/common/cuda/driver.h"
#include "ops/common/cuda/gpu.h"

namespace sceneops {

// Makes a device current, and describes it with its current stream.
class DeviceScope {
 public:
  explicit DeviceScope(c10::Device device) : guard_(device) {}
  explicit DeviceScope(const at::Tensor& tensor) : DeviceScope(tensor.device()) {}

  Gpu gpu() const {
    const c10::DeviceIndex index = guard_.current_device().index();
    const cudaDeviceProp& properties = *at::cuda::getDeviceProperties(index);
    cudaStream_t stream = c10::cuda::getCurrentCUDAStream(index);
    return {stream, multiprocessors_of(stream, properties.multiProcessorCount),
            static_cast<int>(properties.sharedMemPerBlockOptin)};
  }

 private:
  c10::cuda::CUDAGuard guard_;
};

}  // namespace sceneops
