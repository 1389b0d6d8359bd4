// From an operator's host code to its kernel entry points.

#pragma once

#include <c10/core/Device.h>
#include <c10/util/Exception.h>

#ifdef SCENEOPS_WITH_CUDA
#include <c10/cuda/CUDAGuard.h>
#endif

#include "ops/common/device.h"

namespace sceneops {

// Whether the host may wait for this device now: not while a CUDA graph is being captured.
bool may_synchronize(c10::Device device);

#ifdef SCENEOPS_WITH_CUDA
// Makes a device current, and describes it with its current stream.
class GpuScope {
 public:
  explicit GpuScope(c10::Device device) : guard_(device) {}

  Gpu gpu() const;

 private:
  c10::cuda::CUDAGuard guard_;
};
#endif

// Returns run(Cpu) or run(Gpu), the latter under a device guard and with the current stream. `run`
// is a generic lambda, so that a build without CUDA never refers to the CUDA entry points:
//
//   on_device(input.device(), [&](auto device) { pool(device, params); });
//
// The entry points take their workspace and check their launches through cuda/runtime.h.
template <class Run>
auto on_device(c10::Device device, const Run& run) {
#ifdef SCENEOPS_WITH_CUDA
  if (device.is_cuda()) {
    const GpuScope scope(device);
    return run(scope.gpu());
  }
#endif
  TORCH_CHECK(device.is_cpu(), "sceneops has no kernels for tensors on ", device,
              device.is_meta() ? ": the operator must return before it launches" : "");
  return run(Cpu());
}

// The same for entry points that only CUDA has, and a device that is known to be one.
template <class Run>
void on_gpu([[maybe_unused]] c10::Device device, [[maybe_unused]] const Run& run) {
#ifdef SCENEOPS_WITH_CUDA
  const GpuScope scope(device);
  run(scope.gpu());
#endif
}

}  // namespace sceneops
