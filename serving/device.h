#pragma once

#include <c10/core/Device.h>

namespace sceneops::serving {

/// Throws Error, with the reason, unless this process can use `device`.
void check_device(c10::Device device);

/// Waits for all work queued on `device`, and throws if any of it failed.
void synchronize(c10::Device device);

}  // namespace sceneops::serving
