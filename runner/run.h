#pragma once

#include <ostream>

#include "runner/options.h"

namespace sceneops::runner {

/// Does what `options` ask: loads the model and its inputs, calls it, writes the results, and
/// prints their shapes and the latency to `report`.
void run(const Options& options, std::ostream& report);

}  // namespace sceneops::runner
