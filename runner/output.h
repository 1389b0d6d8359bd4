#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <optional>
#include <span>
#include <string>

namespace sceneops::runner {

/// "0.npy", "1.npy", ...
std::string output_name(size_t index);

/// The index that has this output name, if any.
std::optional<size_t> output_index(const std::string& name);

/// Writes `arrays` (see to_array) to `directory` under their output names, all or none: on failure
/// it throws Error and leaves the directory as it was, or absent if it was absent. A signal to
/// terminate takes effect only afterwards.
///
/// It removes an earlier run's higher-numbered results, which could be mistaken for this run's, and
/// whatever a killed run left. Any other file is replaced only if a result needs its name. If that
/// file is one of the `inputs`, it is an error.
void write_outputs(const std::filesystem::path& directory, std::span<const at::Tensor> arrays,
                   std::span<const std::filesystem::path> inputs);

}  // namespace sceneops::runner
