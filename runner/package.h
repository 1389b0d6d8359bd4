#pragma once

#include <span>
#include <string>
#include <vector>

#include "runner/model.h"
#include "runner/zip_directory.h"

namespace sceneops::runner {

/// Makes unguarded packages check the dtypes and sizes of their inputs, where they would read past
/// the end of a small one. It sets an environment variable, so call it before any thread starts.
void enable_package_checks();

/// The names of the models that AOTInductor compiled into an archive; none for any other archive.
std::vector<std::string> packaged_models(std::span<const ZipEntry> entries);

/// Loads the one of a package's `models` that the request's method names. "forward" stands for the
/// only one, or else for "model".
Model load_package(const ModelRequest& request, std::span<const std::string> models);

}  // namespace sceneops::runner
