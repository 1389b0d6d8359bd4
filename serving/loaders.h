// What load_model and the loaders of the two formats share.

#pragma once

#include <span>

#include "serving/model.h"

namespace sceneops::serving {

std::shared_ptr<const Model> load_torchscript(const LoadOptions& options);

/// `models` names the compiled models in the package.
std::shared_ptr<const Model> load_package(const LoadOptions& options,
                                          std::span<const std::string> models);

/// Hashes a tensor's memory, its gradient and its version counter. The counter also shows a write
/// that left the values as they were.
size_t hash_tensor_state(const at::Tensor& tensor);

}  // namespace sceneops::serving
