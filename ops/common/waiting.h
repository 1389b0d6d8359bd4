#pragma once

#include <c10/core/Device.h>

namespace sceneops {

// Whether the host may read a tensor on this device now: not while a CUDA graph is captured.
bool may_wait(c10::Device device);

}  // namespace sceneops
