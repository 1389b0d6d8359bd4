#include "runner/staging.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "runner/file.h"
#include "runner/output.h"
#include "serving/error.h"

namespace sceneops::runner {
namespace {

namespace fs = std::filesystem;
using serving::fail;

constexpr std::string_view kFolderPrefix = ".sceneops-run-";
constexpr std::string_view kRandomPart = "XXXXXX";
constexpr std::string_view kDisplacedPrefix = "old-";
// The lock is on a file, because NFS does not share a lock on a directory between machines.
constexpr std::string_view kLockName = "lock";

int open_lock(const fs::path& folder) {
  const fs::path path = folder / kLockName;
  return ::open(path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, DEFFILEMODE);
}

enum class Lock { kAcquired, kBusy, kUnsupported };

Lock try_lock(int lock, const fs::path& folder) {
  if (::flock(lock, LOCK_EX | LOCK_NB) != 0) {
    return errno == EWOULDBLOCK ? Lock::kBusy : Lock::kUnsupported;
  }
  // Another run may have held the lock, and removed its file, since this one opened it.
  struct stat held {};
  struct stat named {};
  const bool is_current = ::fstat(lock, &held) == 0 &&
                          ::lstat((folder / kLockName).c_str(), &named) == 0 &&
                          held.st_ino == named.st_ino;
  return is_current ? Lock::kAcquired : Lock::kBusy;
}

// Closes `lock`. The lock file is removed last, since another run can then lock a new one.
void remove_locked(const fs::path& folder, int lock) {
  std::error_code ignored;
  for (const fs::path& path : list_directory(folder)) {
    if (path.filename() != kLockName) {
      fs::remove(path, ignored);
    }
  }
  fs::remove(folder / kLockName, ignored);
  ::close(lock);  // NFS keeps an open file's name in the folder.
  fs::remove(folder, ignored);
}

bool is_removable(const fs::path& folder, std::span<const fs::path> inputs, Displaced displaced) {
  std::error_code ignored;
  const std::string name = folder.filename();
  if (!name.starts_with(kFolderPrefix) ||
      name.size() != kFolderPrefix.size() + kRandomPart.size() ||
      !fs::is_directory(fs::symlink_status(folder, ignored))) {
    return false;
  }
  const std::vector<fs::path> paths = list_directory(folder);
  return std::all_of(paths.begin(), paths.end(), [&](const fs::path& path) {
    std::string entry = path.filename();
    if (displaced == Displaced::kRemove && entry.starts_with(kDisplacedPrefix)) {
      entry.erase(0, kDisplacedPrefix.size());
    }
    return (entry == kLockName || output_index(entry)) && !is_one_of(path, inputs);
  });
}

}  // namespace

StagingFolder::StagingFolder(const fs::path& directory) {
  // Until the lock is held, another run may take the folder for a leftover.
  while (true) {
    std::string name = directory / c10::str(kFolderPrefix, kRandomPart);
    if (::mkdtemp(name.data()) == nullptr) {
      fail(std::generic_category().message(errno));
    }
    path_ = name;
    lock_ = open_lock(path_);
    if (lock_ >= 0) {
      if (try_lock(lock_, path_) != Lock::kBusy) {
        return;
      }
      ::close(lock_);
    } else if (const int cause = errno; cause != ENOENT) {
      ::rmdir(path_.c_str());
      fail(std::generic_category().message(cause));
    }
  }
}

StagingFolder::~StagingFolder() {
  if (lock_ >= 0) {
    ::close(lock_);
  }
}

fs::path StagingFolder::staged(const std::string& name) const {
  return path_ / name;
}

fs::path StagingFolder::displaced(const std::string& name) const {
  return path_ / c10::str(kDisplacedPrefix, name);
}

void StagingFolder::remove() {
  remove_locked(path_, std::exchange(lock_, -1));
}

void remove_leftovers(const fs::path& directory, std::span<const fs::path> inputs,
                      Displaced displaced) {
  for (const fs::path& folder : list_directory(directory)) {
    const int lock = is_removable(folder, inputs, displaced) ? open_lock(folder) : -1;
    if (lock < 0) {
      continue;
    }
    // Check again under the lock: the folder's run may have added files before it died.
    if (try_lock(lock, folder) == Lock::kAcquired && is_removable(folder, inputs, displaced)) {
      remove_locked(folder, lock);
    } else {
      ::close(lock);
    }
  }
}

}  // namespace sceneops::runner
