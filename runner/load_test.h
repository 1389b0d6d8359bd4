#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "runner/latency.h"
#include "runner/memory.h"
#include "runner/model.h"
#include "runner/results.h"

namespace sceneops::runner {

struct LoadTest {
  std::vector<Result> results;  ///< Of the first, single-threaded call.
  size_t threads = 0;
  bool has_state = false;
  std::vector<Milliseconds> latencies;
  Milliseconds duration{};
  std::vector<MemoryUse> memory_before;  ///< After the warm-up.
  std::vector<MemoryUse> memory_after;
};

/// Calls `model`, freshly loaded for `request`, `repeat` times after a warm-up from each of
/// `request.callers` threads, each on its own stream. Throws Error at the first result that is not
/// the single-threaded one.
///
/// Threads that shared a model with state would race. So then each loads a copy, whose calls must
/// match those of the original one by one.
LoadTest run_load_test(const Model& model, const ModelRequest& request,
                       std::span<const Input> inputs, size_t repeat);

/// Latency, throughput, the check and memory, a line each.
std::string summarize_load_test(const LoadTest& test, c10::Device device);

}  // namespace sceneops::runner
