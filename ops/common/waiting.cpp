#include "ops/common/waiting.h"

#ifdef SCENEOPS_WITH_CUDA
#include "ops/common/cuda/device_scope.h"
#include "ops/common/cuda/memory.h"
#endif

namespace sceneops {

bool may_wait([[maybe_unused]] c10::Device device) {
#ifdef SCENEOPS_WITH_CUDA
  if (device.is_cuda()) {
    const DeviceScope scope(device);
    return !is_capturing_a_graph();
  }
#endif
  return true;
}

}  // namespace sceneops
