#include "runner/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "serving/error.h"

namespace sceneops::runner {
namespace {

using serving::fail;

// Makes a system call, again if a signal interrupts it, and throws if it fails.
template <typename Call>
auto checked(const Call& call) {
  while (true) {
    if (const auto result = call(); result >= 0) {
      return result;
    }
    if (errno != EINTR) {
      fail(std::generic_category().message(errno));
    }
  }
}

}  // namespace

File::File(int descriptor) : descriptor_(descriptor) {}

File::~File() {
  ::close(descriptor_);
}

File File::open(const std::filesystem::path& path) {
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) {
    fail("is a directory, not a file");
  }
  return File(checked([&] { return ::open(path.c_str(), O_RDONLY | O_CLOEXEC); }));
}

File File::create(const std::filesystem::path& path) {
  constexpr int kFlags = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
  return File(checked([&] { return ::open(path.c_str(), kFlags, DEFFILEMODE); }));
}

size_t File::read(std::span<char> buffer) const {
  std::span<char> rest = buffer;
  while (!rest.empty()) {
    const ssize_t count = checked([&] { return ::read(descriptor_, rest.data(), rest.size()); });
    if (count == 0) {
      break;
    }
    rest = rest.subspan(static_cast<size_t>(count));
  }
  return buffer.size() - rest.size();
}

std::optional<uint64_t> File::remaining() const {
  struct stat status {};
  checked([&] { return ::fstat(descriptor_, &status); });
  if (!S_ISREG(status.st_mode)) {
    return std::nullopt;
  }
  return status.st_size - checked([&] { return ::lseek(descriptor_, 0, SEEK_CUR); });
}

void File::write(std::span<const char> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = checked([&] { return ::write(descriptor_, bytes.data(), bytes.size()); });
    bytes = bytes.subspan(static_cast<size_t>(count));
  }
}

void File::sync() const {
  checked([&] { return ::fsync(descriptor_); });
}

std::vector<std::filesystem::path> list_directory(const std::filesystem::path& directory) {
  std::vector<std::filesystem::path> paths;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(directory, error), end; !error && entry != end;
       entry.increment(error)) {
    paths.push_back(entry->path());
  }
  return paths;
}

bool is_one_of(const std::filesystem::path& path, std::span<const std::filesystem::path> others) {
  return std::any_of(others.begin(), others.end(), [&](const std::filesystem::path& other) {
    std::error_code ignored;
    return std::filesystem::equivalent(path, other, ignored);
  });
}

}  // namespace sceneops::runner
