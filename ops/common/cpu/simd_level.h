// The vector widths for which each *.simd.cpp file is compiled, and the choice among them.

#pragma once

#include <cstdint>
#include <type_traits>

namespace sceneops {

enum class SimdLevel : uint8_t { kBaseline, kAvx2, kAvx512 };

// The level that torch itself uses, so ATEN_CPU_CAPABILITY lowers ours too.
SimdLevel simd_level();

// Returns choose(level), where the level's type holds its value as a constant.
template <class Choose>
auto for_simd_level(Choose choose) {
#ifdef __x86_64__
  if (simd_level() == SimdLevel::kAvx512) {
    return choose(std::integral_constant<SimdLevel, SimdLevel::kAvx512>());
  }
  if (simd_level() == SimdLevel::kAvx2) {
    return choose(std::integral_constant<SimdLevel, SimdLevel::kAvx2>());
  }
#endif
  return choose(std::integral_constant<SimdLevel, SimdLevel::kBaseline>());
}

}  // namespace sceneops
