#pragma once

#include <functional>

namespace sceneops::runner {

/// Runs `action`, which calls into a package, and throws Error with the cause if that fails.
///
/// A package prints the cause to std::cerr and throws only "API call failed". When one of our
/// operators fails, it prints and then carries on. So this thread's printing is held back and read;
/// if it tells of no failure, it is passed on.
void with_package_errors(const std::function<void()>& action);

}  // namespace sceneops::runner
