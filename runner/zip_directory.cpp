#include "runner/zip_directory.h"

#include <algorithm>
#include <string_view>

#include "runner/error.h"

namespace sceneops::runner {
namespace {

struct Record {
  std::string_view signature;
  size_t fixed_size;
};

constexpr Record kFileHeader{"PK\3\4", 30};
constexpr Record kEntry{"PK\1\2", 46};
constexpr Record kEnd{"PK\5\6", 22};
constexpr Record kZip64End{"PK\6\6", 56};
constexpr Record kZip64Locator{"PK\6\7", 20};
constexpr size_t kLongestComment = 0xFFFF;

void require(bool is_intact) {
  if (!is_intact) {
    fail("is damaged: its list of entries cannot be read");
  }
}

bool starts_with(std::string_view bytes, const Record& record) {
  return bytes.size() >= record.fixed_size && bytes.starts_with(record.signature);
}

uint64_t little_endian(std::string_view bytes, size_t offset, size_t width) {
  uint64_t value = 0;
  for (size_t i = 0; i < width; ++i) {
    value |= uint64_t{static_cast<unsigned char>(bytes[offset + i])} << (8 * i);
  }
  return value;
}

std::string read_directory_bytes(const File& file) {
  const uint64_t file_size = file.remaining().value_or(0);
  const auto read = [&](uint64_t offset, uint64_t size) {
    require(offset <= file_size && size <= file_size - offset);
    std::string bytes(size, '\0');
    file.seek(offset);
    require(file.read(bytes) == size);
    return bytes;
  };
  if (file_size < kFileHeader.fixed_size ||
      !starts_with(read(0, kFileHeader.fixed_size), kFileHeader)) {
    return {};
  }

  const uint64_t tail_size =
      std::min<uint64_t>(file_size, kZip64Locator.fixed_size + kEnd.fixed_size + kLongestComment);
  const std::string tail = read(file_size - tail_size, tail_size);
  const size_t end = tail.rfind(kEnd.signature, tail.size() - kEnd.fixed_size);
  if (end == std::string::npos || end < kZip64Locator.fixed_size) {
    return {};
  }
  const std::string_view locator = std::string_view(tail).substr(end - kZip64Locator.fixed_size);
  if (!starts_with(locator, kZip64Locator)) {
    return read(/*offset=*/little_endian(tail, end + 16, 4),
                /*size=*/little_endian(tail, end + 12, 4));
  }
  const std::string zip64_end = read(/*offset=*/little_endian(locator, 8, 8), kZip64End.fixed_size);
  require(starts_with(zip64_end, kZip64End));
  return read(/*offset=*/little_endian(zip64_end, 48, 8), /*size=*/little_endian(zip64_end, 40, 8));
}

}  // namespace

std::vector<ZipEntry> read_zip_directory(const File& file) {
  const std::string directory = read_directory_bytes(file);
  std::vector<ZipEntry> entries;
  for (std::string_view rest = directory; !rest.empty();) {
    require(starts_with(rest, kEntry));
    const size_t name_size = little_endian(rest, 28, 2);
    const size_t extra_size = little_endian(rest, 30, 2);
    const size_t comment_size = little_endian(rest, 32, 2);
    const size_t entry_size = kEntry.fixed_size + name_size + extra_size + comment_size;
    require(entry_size <= rest.size());
    entries.push_back({.name = std::string(rest.substr(kEntry.fixed_size, name_size)),
                       .crc32 = static_cast<uint32_t>(little_endian(rest, 16, 4))});
    rest.remove_prefix(entry_size);
  }
  return entries;
}

}  // namespace sceneops::runner
