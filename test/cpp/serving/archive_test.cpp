// These tests also hold the declarations in serving/miniz.h to the library that torch ships.

#include "serving/archive.h"

#include <caffe2/serialize/inline_container.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <string>
#include <vector>

#include "test/cpp/error_of.h"

namespace sceneops::serving {
namespace {

class ServingArchive : public testing::Test {
 protected:
  void TearDown() override { ::close(descriptor_); }

  // An archive from torch's own writer, with `data` in a stored entry and in a compressed one.
  static std::string archive_of(const std::string& data, bool with_checksums = true) {
    std::string bytes;
    const auto append = [&](const void* piece, size_t size) {
      bytes.append(static_cast<const char*>(piece), size);
      return size;
    };
    caffe2::serialize::PyTorchStreamWriter writer(append, with_checksums);
    writer.writeRecord("stored", data.data(), data.size());
    writer.writeRecord("compressed", data.data(), data.size(), /*compress=*/true);
    writer.writeEndOfFile();
    return bytes;
  }

  static std::string numbers(int count) {
    std::string text;
    for (int i = 0; i < count; ++i) text += std::to_string(i) + ",";
    return text;
  }

  std::vector<ArchiveEntry> verify(const std::string& bytes) const {
    EXPECT_EQ(::ftruncate(descriptor_, 0), 0);
    EXPECT_EQ(::pwrite(descriptor_, bytes.data(), bytes.size(), 0), std::ssize(bytes));
    return verify_archive("/dev/fd/" + std::to_string(descriptor_));
  }

  std::string error_with_flip(std::string bytes, size_t offset) const {
    bytes.at(offset) ^= 0x10;
    return error_of([&] { verify(bytes); });
  }

 private:
  int descriptor_ = ::memfd_create("archive", 0);
};

TEST_F(ServingArchive, ChecksEntriesLongerThanItsBuffer) {
  const std::string bytes = archive_of(numbers(50000));
  const std::vector<ArchiveEntry> entries = verify(bytes);
  EXPECT_EQ(entries.at(0).name, "archive/stored");
  EXPECT_EQ(entries.at(1).name, "archive/compressed");
  EXPECT_EQ(error_with_flip(bytes, bytes.find("49999,")),
            "is damaged: entry archive/stored: wrong CRC-32");
  EXPECT_TRUE(error_with_flip(bytes, bytes.find("archive/compressed") + 70000)
                  .starts_with("is damaged: entry archive/compressed: "));
}

TEST_F(ServingArchive, SkipsEntriesWithoutAChecksum) {
  const std::string bytes = archive_of(numbers(100), /*with_checksums=*/false);
  EXPECT_EQ(error_with_flip(bytes, bytes.find("99,")), "none");
}

TEST_F(ServingArchive, AFileCutAtAnyByteHasNoEntries) {
  const std::string bytes = archive_of(numbers(100));
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_TRUE(verify(bytes.substr(0, size)).empty()) << size;
  }
}

TEST_F(ServingArchive, AFlipAtAnyByteIsReportedAsDamageOrMissesTheData) {
  const std::string data = numbers(100);
  const std::string bytes = archive_of(data);
  const size_t start = bytes.find(data);
  for (size_t offset = 0; offset < bytes.size(); ++offset) {
    const std::string message = error_with_flip(bytes, offset);
    const bool is_data = offset >= start && offset < start + data.size();
    EXPECT_TRUE(message.starts_with("is damaged: ") || (message == "none" && !is_data)) << offset;
  }
}

TEST_F(ServingArchive, SaysWhyAFileCannotBeOpened) {
  EXPECT_EQ(error_of([] { verify_archive("/dev/fd/absent"); }), "No such file or directory");
  EXPECT_EQ(error_of([] { verify_archive("."); }), "is a directory, not a file");
}

}  // namespace
}  // namespace sceneops::serving
