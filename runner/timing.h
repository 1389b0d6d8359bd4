#pragma once

#include <chrono>
#include <string>
#include <vector>

namespace sceneops::runner {

using Milliseconds = std::chrono::duration<double, std::milli>;

/// The median and spread of one or more timings, as text.
std::string summarize_latency(std::vector<Milliseconds> samples, bool with_p99 = false);

}  // namespace sceneops::runner
