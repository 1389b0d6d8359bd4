#include "runner/archive.h"

#include <caffe2/serialize/inline_container.h>

#include "runner/crc32.h"
#include "runner/error.h"
#include "runner/file.h"
#include "runner/zip_directory.h"

namespace sceneops::runner {

void verify_archive(const std::filesystem::path& path) {
  const std::vector<ZipEntry> entries = read_zip_directory(File::open(path));
  if (entries.empty()) {
    return;
  }
  // Torch's reader inflates the compressed entries, but does not reveal their checksums.
  caffe2::serialize::PyTorchStreamReader reader(path.string());
  for (const ZipEntry& entry : entries) {
    // Torch names a record without the archive's one top folder.
    const std::string record = entry.name.substr(entry.name.find('/') + 1);
    const bool saved_without_checksum = entry.crc32 == 0;
    if (saved_without_checksum || !reader.hasRecord(record)) {
      continue;
    }
    with_context("is damaged: entry " + entry.name, [&] {
      const auto [data, size] = reader.getRecord(record);
      if (crc32({static_cast<const unsigned char*>(data.get()), size}) != entry.crc32) {
        fail("wrong CRC-32");
      }
    });
  }
}

}  // namespace sceneops::runner
