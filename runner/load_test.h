// What --threads does: calls one model from many threads, and checks every result.

#pragma once

#include <span>
#include <string>
#include <vector>

#include "runner/arguments.h"
#include "runner/results.h"
#include "serving/model.h"

namespace sceneops::runner {

struct Measurement {
  std::vector<Result> results;  ///< Of the first call.
  std::string summary;          ///< The lines to print.
};

/// Calls a freshly loaded `model` from as many threads as it was loaded for. Each thread has its
/// own stream, warms up, and makes `repeat` timed calls. Throws Error at the first result that is
/// not the single-threaded one.
///
/// Threads that shared a model with state would race. So then each loads a copy, whose calls must
/// match those of the original one by one.
Measurement run_load_test(const std::shared_ptr<const serving::Model>& model,
                          std::span<const Input> inputs, size_t repeat);

}  // namespace sceneops::runner
