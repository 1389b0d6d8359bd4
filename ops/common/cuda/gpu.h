// What a launcher needs to know of the device.

#pragma once

#include <cuda_runtime_api.h>

namespace sceneops {

struct Gpu {
  cudaStream_t stream;
  int multiprocessors;
  int shared_bytes;  // The most that one block may ask for.
};

}  // namespace sceneops
