#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "ops/common/export.h"

namespace sceneops::serving {

struct ArchiveEntry {
  std::string name;
  std::string text;  ///< Only of a package's C++ source and its list of operators.
};

/// Checks each entry of a zip archive against its CRC-32, which torch's loaders never do. Throws
/// Error if the file cannot be opened or is damaged.
///
/// A file that is not a zip archive, or is cut off, has no entries: the caller decides what it is.
SCENEOPS_API std::vector<ArchiveEntry> verify_archive(const std::filesystem::path& path);

}  // namespace sceneops::serving
