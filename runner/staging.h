#pragma once

#include <filesystem>
#include <span>
#include <string>

namespace sceneops::runner {

/// A hidden folder in which one run prepares its results. The run holds a lock on a file in it,
/// which the system releases however the run ends. So a folder that is not locked is a leftover.
class StagingFolder {
 public:
  /// Creates one in `directory`, or throws Error.
  explicit StagingFolder(const std::filesystem::path& directory);
  StagingFolder(const StagingFolder&) = delete;
  StagingFolder& operator=(const StagingFolder&) = delete;
  /// Releases the lock, and leaves the folder.
  ~StagingFolder();

  /// Where the result of this name is prepared.
  [[nodiscard]] std::filesystem::path staged(const std::string& name) const;
  /// Where the existing file of this name is moved until the results are in place.
  [[nodiscard]] std::filesystem::path displaced(const std::string& name) const;

  void remove();

 private:
  std::filesystem::path path_;
  int lock_ = -1;
};

/// Whether to remove a folder with displaced files, which may be the only copy of earlier results.
enum class Displaced { kKeep, kRemove };

/// Removes the staging folders of dead runs from `directory`, as far as it can. One that holds
/// any of the `inputs`, or anything that a run does not put there, stays.
void remove_leftovers(const std::filesystem::path& directory,
                      std::span<const std::filesystem::path> inputs, Displaced displaced);

}  // namespace sceneops::runner
