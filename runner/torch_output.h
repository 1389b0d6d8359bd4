#pragma once

#include <functional>

namespace sceneops::runner {

/// Runs `action`, and keeps its error to one line that has the cause.
///
/// When one of torch's own operators fails in a package from torch alone, the package prints the
/// cause and throws only "API call failed". A library must leave std::cerr alone, but this program
/// can read what the calling thread writes there.
void with_printed_causes(const std::function<void()>& action);

}  // namespace sceneops::runner
