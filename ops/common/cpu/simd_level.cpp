#include "ops/common/cpu/simd_level.h"

#include <ATen/Version.h>

#include <string>

namespace sceneops {

SimdLevel simd_level() {
  static const SimdLevel level = [] {
    const std::string name = at::get_cpu_capability();
    if (name == "AVX512") return SimdLevel::kAvx512;
    return name == "AVX2" ? SimdLevel::kAvx2 : SimdLevel::kBaseline;
  }();
  return level;
}

}  // namespace sceneops
