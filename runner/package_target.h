#pragma once

#include <c10/core/Device.h>

#include <string>
#include <string_view>
#include <unordered_map>

namespace sceneops::runner {

using PackageMetadata = std::unordered_map<std::string, std::string>;

/// Throws Error if a package was compiled for another kind of device, another processor, or vector
/// instructions that this one lacks.
void require_package_target(const PackageMetadata& metadata, c10::Device device);

/// The GPU that a package was compiled for and the remedy, to follow a `cause` that says that its
/// kernels do not fit this one. Otherwise nothing.
std::string wrong_gpu_note(const PackageMetadata& metadata, std::string_view cause);

}  // namespace sceneops::runner
