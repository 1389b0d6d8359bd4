#include "serving/archive.h"

#include <caffe2/serialize/crc_alt.h>

#include <array>
#include <cerrno>
#include <memory>
#include <string_view>
#include <system_error>
#include <utility>

#include "serving/error.h"
#include "serving/miniz.h"

namespace sceneops::serving {
namespace {

using namespace miniz;

bool starts_like_zip(std::FILE* file) {
  std::string magic(4, '\0');
  magic.resize(std::fread(magic.data(), 1, magic.size(), file));
  return magic == "PK\3\4" && std::fseek(file, 0, SEEK_SET) == 0;
}

// Reads in pieces that stay in the cache, so a large tensor takes no memory.
uint32_t compute_crc32(Archive& zip, unsigned index, std::string* text) {
  uint32_t crc = 0;
  if (EntryReader* reader = mz_zip_reader_extract_iter_new(&zip, index, /*flags=*/0)) {
    alignas(64) std::array<char, 1 << 16> piece;
    while (const size_t size =
               mz_zip_reader_extract_iter_read(reader, piece.data(), piece.size())) {
      crc = crc32_fast(piece.data(), size, crc);
      if (text != nullptr) text->append(piece.data(), size);
    }
    mz_zip_reader_extract_iter_free(reader);
  }
  return crc;
}

ArchiveEntry verify_entry(Archive& zip, unsigned index) {
  std::array<char, 4096> name{};
  mz_zip_reader_get_filename(&zip, index, name.data(), name.size());
  FileStat stat{};
  const bool is_listed = mz_zip_reader_file_stat(&zip, index, &stat) != 0;
  const std::string_view entry = name.data();
  // If the layout moved, the checksum could read as 0, which would turn the check off.
  if (is_listed && entry.substr(0, sizeof(stat.name) - 1) != stat.name) {
    fail("cannot be checked: the zip library in this torch is not the miniz that sceneops knows");
  }
  // torch finds an entry by its name, and for a directory it returns uninitialised memory.
  if (std::cmp_not_equal(mz_zip_reader_locate_file(&zip, name.data(), nullptr, 0), index)) {
    fail("is damaged: more than one entry is named ", entry);
  }
  if (mz_zip_reader_is_file_a_directory(&zip, index) != 0 && !entry.ends_with('/')) {
    fail("is damaged: entry ", entry, " is marked as a directory");
  }
  ArchiveEntry result{.name = std::string(entry), .text = ""};
  const bool is_read = entry.ends_with(".wrapper.cpp") || entry.ends_with(".wrapper.json");
  const uint32_t crc32 = compute_crc32(zip, index, is_read ? &result.text : nullptr);
  // torch records a CRC-32 of 0 when it is told not to compute one.
  if (!is_listed || (stat.crc32 != 0 && stat.crc32 != crc32)) {
    const Status status = mz_zip_get_last_error(&zip);
    fail("is damaged: entry ", name.data(), ": ",
         status == kNoError ? "wrong CRC-32" : mz_zip_get_error_string(status));
  }
  return result;
}

}  // namespace

std::vector<ArchiveEntry> verify_archive(const std::filesystem::path& path) {
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) {
    fail("is a directory, not a file");
  }
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rbe"),
                                                             std::fclose);
  if (!file) {
    fail(std::generic_category().message(errno));
  }
  if (!starts_like_zip(file.get())) {
    return {};
  }

  Archive zip;
  if (mz_zip_reader_init_cfile(&zip, file.get(), /*size=*/0, /*flags=*/0) == 0) {
    const Status status = mz_zip_get_last_error(&zip);
    if (status == kNoCentralDirectory || status == kNotAnArchive) {
      return {};
    }
    fail("is damaged: its list of entries cannot be read");
  }
  const std::unique_ptr<Archive, int (*)(Archive*)> closer(&zip, mz_zip_reader_end);
  std::vector<ArchiveEntry> entries(mz_zip_reader_get_num_files(&zip));
  for (unsigned index = 0; index < entries.size(); ++index) {
    entries[index] = verify_entry(zip, index);
  }
  return entries;
}

}  // namespace sceneops::serving
