#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runner/file.h"

namespace sceneops::runner {

struct ZipEntry {
  std::string name;
  uint32_t crc32;
};

/// The entries that a zip or zip64 archive lists, or none if the freshly opened `file` is not a
/// whole archive. Throws Error if the list is damaged.
std::vector<ZipEntry> read_zip_directory(const File& file);

}  // namespace sceneops::runner
