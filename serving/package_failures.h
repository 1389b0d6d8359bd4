// Finds out that a custom operator failed inside a package from torch alone.

#pragma once

#include <torch/csrc/inductor/aoti_runner/model_container_runner.h>

#include <functional>
#include <memory>

namespace sceneops::serving {

/// torch 2.11 logs a failed operator and carries on, so that the call seems to succeed. This puts
/// a witness between `runner` and its operators, for as long as the result lives.
std::shared_ptr<void> watch_operators(torch::inductor::AOTIModelContainerRunner& runner);

/// Runs `action`, which calls into a package, and throws Error with the first cause of a failure.
void with_package_failures(const std::function<void()>& action);

}  // namespace sceneops::serving
