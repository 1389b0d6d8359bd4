// What --threads does: calls one model from many threads, and checks every result.

#pragma once

#include <string>
#include <vector>

#include "runner/options.h"
#include "runner/results.h"

namespace sceneops::runner {

struct Measurement {
  std::vector<Result> results;  ///< Of the first call.
  std::string summary;          ///< The lines to print.
};

/// Calls the model from --threads threads. Each warms up, and makes --repeat timed calls. Throws
/// Error at the first result that is not the single-threaded one.
///
/// The results of a shared model with state would depend on the order of the calls. So then each
/// thread loads a copy, whose calls must match those of the original one by one.
Measurement run_load_test(const Options& options);

}  // namespace sceneops::runner
