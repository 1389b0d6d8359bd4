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
/// Higher-numbered files of an earlier run are removed, lest they pass for results of this one,
/// and so is what a killed run left. Files that this program did not write under their name are
/// replaced only where a result needs that name, and `inputs` never: that is an error.
void write_outputs(const std::filesystem::path& directory, std::span<const at::Tensor> arrays,
                   std::span<const std::filesystem::path> inputs);

}  // namespace sceneops::runner
