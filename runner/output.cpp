#include "runner/output.h"

#include <charconv>
#include <system_error>
#include <utility>
#include <vector>

#include "runner/deferred_signals.h"
#include "runner/file.h"
#include "runner/npy.h"
#include "runner/staging.h"
#include "serving/error.h"

namespace sceneops::runner {
namespace {

namespace fs = std::filesystem;
using serving::fail;
using serving::with_context;

// Changes to a directory that are undone unless committed. Files are prepared in a hidden staging
// folder inside it, hence on the same file system, so that each visible change is one rename.
class Transaction {
 public:
  Transaction() = default;
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;

  ~Transaction() {
    std::error_code error;
    for (; !renames_.empty(); renames_.pop_back()) {
      fs::rename(renames_.back().second, renames_.back().first, error);
      if (error) {
        return;  // The staging folder stays: it holds the only copy of the earlier files.
      }
    }
    if (staging_) {
      staging_->remove();
    }
    for (; !created_.empty(); created_.pop_back()) {
      fs::remove(created_.back(), error);
    }
  }

  void begin(const fs::path& directory) {
    create_directories(directory);
    staging_.emplace(directory);
  }

  [[nodiscard]] const StagingFolder& staging() const { return *staging_; }

  void rename(const fs::path& from, const fs::path& to) {
    std::error_code error;
    fs::rename(from, to, error);
    if (error) {
      fail(error.message());
    }
    renames_.emplace_back(from, to);
  }

  void commit() {
    renames_.clear();
    created_.clear();
  }

 private:
  void create_directories(const fs::path& directory) {
    fs::path prefix;
    for (const fs::path& part : directory) {
      prefix /= part;
      std::error_code error;
      if (fs::create_directory(prefix, error)) {
        created_.push_back(prefix);
      } else if (error) {
        fail(error == std::errc::file_exists ? "is not a directory" : error.message());
      }
    }
  }

  std::optional<StagingFolder> staging_;
  std::vector<fs::path> created_;
  std::vector<std::pair<fs::path, fs::path>> renames_;
};

// A result's header records its index as a run of spaces, the mark. So a result that the user has
// renamed is not mistaken for a stale one. NumPy refuses long headers, so high indices get no mark.
constexpr size_t kNoMark = 0;
constexpr size_t kMarkedIndices = 4096;

size_t mark_of(size_t index) {
  return index < kMarkedIndices ? index + 1 : kNoMark;
}

bool is_result(const fs::path& path, size_t mark) {
  std::error_code ignored;
  return fs::is_regular_file(fs::symlink_status(path, ignored)) && is_from_write_npy(path, mark);
}

// An earlier run's results with an index of `first` or more. A file without a mark counts only if
// there is no gap in the numbers before it.
std::vector<fs::path> stale_results(const fs::path& directory, size_t first) {
  std::vector<fs::path> files;
  for (size_t i = first;; ++i) {
    const fs::path path = directory / output_name(i);
    if (is_result(path, kNoMark)) {
      files.push_back(path);
    } else if (!is_result(path, mark_of(i))) {
      break;
    }
  }
  for (const fs::path& path : list_directory(directory)) {
    const std::optional<size_t> index = output_index(path.filename());
    if (index && *index >= first && *index < kMarkedIndices && is_result(path, mark_of(*index))) {
      files.push_back(path);
    }
  }
  return files;
}

// The existing files that must go when `count` results are written.
std::vector<fs::path> superseded_files(const fs::path& directory, size_t count,
                                       std::span<const fs::path> inputs) {
  std::vector<fs::path> files;
  std::error_code ignored;
  for (size_t i = 0; i < count; ++i) {
    const fs::path path = directory / output_name(i);
    const fs::file_status status = fs::symlink_status(path, ignored);
    if (fs::is_directory(status)) {
      fail(path.string(), ": is a directory, where a result should go");
    } else if (is_one_of(path, inputs)) {
      fail(path.string(), ": is an input, and a result would replace it; choose another --output");
    } else if (fs::exists(status)) {
      files.push_back(path);
    }
  }
  for (const fs::path& path : stale_results(directory, count)) {
    if (!is_one_of(path, inputs)) {
      files.push_back(path);
    }
  }
  return files;
}

}  // namespace

std::string output_name(size_t index) {
  return std::to_string(index) + ".npy";
}

std::optional<size_t> output_index(const std::string& name) {
  size_t index = 0;
  std::from_chars(name.data(), name.data() + name.size(), index);
  return name == output_name(index) ? std::optional(index) : std::nullopt;
}

void write_outputs(const fs::path& directory, std::span<const at::Tensor> arrays,
                   std::span<const fs::path> inputs) {
  const DeferredSignals until_transaction_ends;
  remove_leftovers(directory, inputs, Displaced::kKeep);  // First, in case they fill the disk.
  Transaction transaction;
  with_context(directory.string(), [&] { transaction.begin(directory); });
  const StagingFolder& staging = transaction.staging();

  for (size_t i = 0; i < arrays.size(); ++i) {
    with_context((directory / output_name(i)).string(), [&] {
      const File file = File::create(staging.staged(output_name(i)));
      write_npy(file, arrays[i], mark_of(i));
      file.sync();
    });
  }
  // All old files leave before any new one arrives, so not even a crash mixes two runs.
  for (const fs::path& path : superseded_files(directory, arrays.size(), inputs)) {
    with_context(path.string(),
                 [&] { transaction.rename(path, staging.displaced(path.filename())); });
  }
  for (size_t i = 0; i < arrays.size(); ++i) {
    const fs::path path = directory / output_name(i);
    with_context(path.string(), [&] { transaction.rename(staging.staged(output_name(i)), path); });
  }
  transaction.commit();
  remove_leftovers(directory, inputs, Displaced::kRemove);
}

}  // namespace sceneops::runner
