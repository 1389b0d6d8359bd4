// Says why an AOTInductor package cannot run here, or why it failed.

#pragma once

#include <c10/core/Device.h>

#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>

namespace sceneops::serving {

using PackageMetadata = std::unordered_map<std::string, std::string>;

/// Throws Error if a package was compiled for another kind of device, another processor, or vector
/// instructions that this one lacks.
void check_package_target(const PackageMetadata& metadata, c10::Device device);

/// If `cause` says that a package has no kernels for this GPU, returns text to append that names
/// the GPU it was compiled for. Otherwise returns nothing.
std::string wrong_gpu_note(const PackageMetadata& metadata, std::string_view cause);

/// Runs `action`, which calls into a package, and throws Error with the cause if that fails.
///
/// A package from torch alone throws only "API call failed": the cause goes to std::cerr, or into
/// torch's thread-local state. One from torch 2.11 even carries on after a failed operator. So this
/// captures what the calling thread writes to std::cerr, and returns it if it reports no failure.
std::string with_package_errors(const std::function<void()>& action);

}  // namespace sceneops::serving
