#include "serving/device.h"

#include <c10/core/impl/DeviceGuardImplInterface.h>
// These functions reach CUDA through torch's hooks, so they need no toolkit and no CUDA build.
#include <torch/csrc/api/include/torch/cuda.h>

#include "serving/error.h"

namespace sceneops::serving {

void check_device(c10::Device device) {
  if (!device.is_cuda()) {
    return;
  }
  if (!c10::impl::hasDeviceGuardImpl(c10::kCUDA)) {
    fail("this program was built against a torch without CUDA");
  }
  const c10::DeviceIndex count = torch::cuda::device_count();
  if (count == 0) {
    fail("no CUDA device is available");
  }
  if (device.index() >= count) {
    fail("no such device; the last one is cuda:", count - 1);
  }
}

void synchronize(c10::Device device) {
  if (device.is_cuda()) {
    torch::cuda::synchronize(device.index());
  }
}

}  // namespace sceneops::serving
