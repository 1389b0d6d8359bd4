#include "runner/memory.h"

#include <c10/core/CachingDeviceAllocator.h>
#include <malloc.h>

#include <iomanip>
#include <sstream>

namespace sceneops::runner {

std::vector<MemoryUse> measure_memory(c10::Device device) {
  std::vector<MemoryUse> uses;
#if __GLIBC__ > 2 || __GLIBC_MINOR__ >= 33
  // The resident size would also count free memory that malloc keeps, which comes and goes.
  const struct mallinfo2 heap = ::mallinfo2();
  uses.push_back({"on the heap", static_cast<int64_t>(heap.uordblks + heap.hblkhd)});
#endif
  if (device.is_cuda()) {
    c10::DeviceAllocator& allocator = *c10::getDeviceAllocator(device.type());
    const auto stats = allocator.initialized() ? allocator.getDeviceStats(device.index())
                                               : c10::CachingDeviceAllocator::DeviceStats{};
    constexpr auto kTotal = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
    uses.push_back({"allocated on the GPU", stats.allocated_bytes[kTotal].current});
    uses.push_back({"reserved on the GPU", stats.reserved_bytes[kTotal].current});
  }
  return uses;
}

std::string summarize_growth(const MemoryUse& before, const MemoryUse& after) {
  constexpr double kMebibyte = 1 << 20;
  std::ostringstream text;
  text << "memory " << after.kind << ": ";
  if (after.bytes > before.bytes) {
    text << "grew by " << after.bytes - before.bytes << " bytes, to ";
  } else {
    text << "no growth, at ";
  }
  text << std::fixed << std::setprecision(1) << static_cast<double>(after.bytes) / kMebibyte
       << " MiB";
  return text.str();
}

}  // namespace sceneops::runner
