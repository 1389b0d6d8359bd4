#pragma once

#include <chrono>
#include <string>
#include <vector>

namespace sceneops::runner {

using Milliseconds = std::chrono::duration<double, std::milli>;

/// The median and spread of one or more timings, as text.
std::string summarize_latency(std::vector<Milliseconds> samples);

/// As summarize_latency, for timings that follow a warm-up, and with the 99th percentile.
std::string summarize_tail_latency(std::vector<Milliseconds> samples);

}  // namespace sceneops::runner
