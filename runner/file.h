#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <vector>

namespace sceneops::runner {

/// An open file. Unlike an iostream it says why it failed: every method throws an Error with the
/// system's reason. The caller adds the name, since a temporary one would mean nothing to the user.
class File {
 public:
  /// Opens a regular file or a pipe for reading.
  static File open(const std::filesystem::path& path);
  /// Creates a file for writing; it must not exist.
  static File create(const std::filesystem::path& path);

  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  /// Fills `buffer` unless the file ends first. Returns the number of bytes read.
  [[nodiscard]] size_t read(std::span<char> buffer) const;
  /// The bytes not yet read; unknown for a pipe.
  [[nodiscard]] std::optional<uint64_t> remaining() const;

  void write(std::span<const char> bytes) const;
  /// Waits until the data is stored. Some file systems report a full disk no earlier.
  void sync() const;

 private:
  explicit File(int descriptor);

  int descriptor_;
};

/// The entries of `directory`, as far as it can be read.
std::vector<std::filesystem::path> list_directory(const std::filesystem::path& directory);

/// Whether `path` leads to the same file as one of the `others`.
bool is_one_of(const std::filesystem::path& path, std::span<const std::filesystem::path> others);

}  // namespace sceneops::runner
