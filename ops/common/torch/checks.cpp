#include "ops/common/torch/checks.h"

#include <sys/resource.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <fstream>

#ifdef SCENEOPS_WITH_CUDA
#include <ATen/cuda/CUDAContextLight.h>
#endif

namespace sceneops {
namespace {

double host_memory_limit() {
  struct sysinfo machine {};
  if (sysinfo(&machine) != 0) return INFINITY;
  const double swap = static_cast<double>(machine.totalswap) * machine.mem_unit;
  double limit = static_cast<double>(machine.totalram) * machine.mem_unit + swap;
  // A container's share, under either version of cgroups. "max" reads as no number.
  for (const char* path :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    std::ifstream file(path);
    if (double share = 0; file >> share) limit = std::min(limit, share + swap);
  }
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    if (rlimit own{}; getrlimit(resource, &own) == 0) {
      limit = std::min(limit, static_cast<double>(own.rlim_cur));
    }
  }
  return limit;
}

}  // namespace

double memory_limit(c10::Device device) {
#ifdef SCENEOPS_WITH_CUDA
  if (device.is_cuda()) {
    return static_cast<double>(at::cuda::getDeviceProperties(device.index())->totalGlobalMem);
  }
#endif
  return device.is_cpu() ? host_memory_limit() : INFINITY;
}

}  // namespace sceneops
