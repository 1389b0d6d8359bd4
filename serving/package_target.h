// Says why an AOTInductor package cannot run here.

#pragma once

#include <c10/core/Device.h>

#include <string>
#include <string_view>
#include <unordered_map>

#include "ops/common/export.h"

namespace sceneops::serving {

using PackageMetadata = std::unordered_map<std::string, std::string>;

/// Throws Error if a package was compiled for another kind of device, another processor, or vector
/// instructions that this one lacks.
void check_package_target(const PackageMetadata& metadata, c10::Device device);

/// If `cause` says that a package has no kernels for this GPU, returns text to append that names
/// the GPU it was compiled for. Otherwise returns nothing.
SCENEOPS_API std::string wrong_gpu_note(const PackageMetadata& metadata, std::string_view cause);

}  // namespace sceneops::serving
