#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace sceneops::serving {

/// Checks each entry of a zip archive against its CRC-32, which torch's loaders never do, and
/// returns the entries' names. Throws Error if the file cannot be opened or is damaged.
///
/// A file that is not a zip archive, or is cut off, has no entries: the caller decides what it is.
std::vector<std::string> verify_archive(const std::filesystem::path& path);

}  // namespace sceneops::serving
