#pragma once

#include <functional>

namespace sceneops::runner {

/// Runs `action`, which calls into a package, and throws Error with the cause if that fails.
///
/// A package without sceneops' guard prints the cause to std::cerr, or leaves it with torch, and
/// throws only "API call failed". If torch 2.11 compiled it, it carries on after a failed operator.
/// So this thread's printing is held back and read; if it tells of no failure, it is passed on.
void with_package_errors(const std::function<void()>& action);

}  // namespace sceneops::runner
