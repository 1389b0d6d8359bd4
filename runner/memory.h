#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace sceneops::runner {

struct MemoryUse {
  std::string_view kind;
  int64_t bytes;
};

/// The bytes in use on the heap, where the C library tells, and on CUDA those that torch has
/// allocated and reserved.
std::vector<MemoryUse> measure_memory(c10::Device device);

/// "memory on the heap: grew by 16 bytes, to 1.5 MiB"
std::string summarize_growth(const MemoryUse& before, const MemoryUse& after);

}  // namespace sceneops::runner
