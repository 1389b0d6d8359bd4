// Refuses, by name, an option that asks for a result larger than the device's memory. The allocator
// would not say which option it was, and on the CPU may grant what it cannot back with pages.

#pragma once

#include <cmath>

#include "ops/common/argument_checker.h"

namespace sceneops {

// All the bytes that this process could hold on the device, whether they are in use or not.
double memory_limit(c10::Device device);

// A symbolic size passes; it is checked when it has a value.
template <class Actual>
void require_result_fits(const ArgumentChecker& check, std::string_view argument,
                         const Actual& actual, c10::SymIntArrayRef sizes, int64_t element_bytes,
                         c10::Device device) {
  constexpr double kGiB = 0x1p30;
  auto bytes = static_cast<double>(element_bytes);
  for (const c10::SymInt& size : sizes)
    bytes *= static_cast<double>(size.maybe_as_int().value_or(0));
  if (bytes <= kGiB) return;  // Ordinary calls skip the system calls.
  const double limit = memory_limit(device);
  check.require(bytes <= limit, argument, actual, "give a result that fits the ",
                std::floor(limit / kGiB * 10) / 10, " GiB of memory on ", device, ", not one of ",
                std::ceil(bytes / kGiB * 10) / 10, " GiB");
}

}  // namespace sceneops
