// Damaged .npy files give the array that their bytes spell, or one line of error.
// SCENEOPS_FUZZ_CASES sets the number of files. Each is seeded by its number.

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runner/npy.h"
#include "serving/error.h"

namespace sceneops::runner {
namespace {

class NpyMutator {
 public:
  explicit NpyMutator(uint64_t seed) : random_(seed) {}

  NpyHeader header() {
    NpyHeader header{pick({at::kBool, at::kChar, at::kShort, at::kUInt32, at::kLong, at::kHalf,
                           at::kFloat, at::kDouble, at::kComplexFloat, at::kComplexDouble}),
                     {},
                     pick({std::endian::little, std::endian::big}),
                     pick({false, true})};
    header.shape.resize(below(5));
    std::ranges::generate(header.shape, [&] { return pick({0, 1, 1, 2, 2, 3, 3, 5}); });
    return header;
  }

  // Spare data lets a shape that has grown be read.
  std::string file(const NpyHeader& header) {
    std::string data(header.data_size() + pick({0, 0, 1000}), '\0');
    std::ranges::generate(data, [&] { return static_cast<char>(random_()); });
    return encode_npy_header(header) + data;
  }

  void damage(std::string& bytes) {
    for (size_t edits = 1 + below(3); edits > 0 && !bytes.empty(); --edits) {
      edit(bytes);
    }
  }

 private:
  void edit(std::string& bytes) {
    const size_t place = below(std::min<size_t>(bytes.size(), 90));
    switch (below(8)) {
      case 0:
        bytes.resize(below(bytes.size()));
        break;
      case 1:
        bytes[place] = static_cast<char>(bytes[place] ^ (1 << below(8)));
        break;
      case 2:
        bytes[place] = pick({'\0', '\1', '\2', '\3', '\n', '\x7f', '\x80', '\xff'});
        break;
      case 3:
        splice(bytes, place, below(6), token());
        break;
      case 4:
        splice(bytes, bytes.find_first_of("<>|"), 3,
               pick({"|b1", ">b1", "u1", ">i2", "=u8", "<f2", ">c16", "<f16", "|O", ""}));
        break;
      default:
        splice(bytes, bytes.find('(') + 1, 0, extent() + ",");
    }
  }

  // Keeps the header's length field true, so that the parser sees the edit.
  static void splice(std::string& bytes, size_t place, size_t removed, std::string_view text) {
    constexpr size_t kDictStart = 10;
    if (place < kDictStart || place >= bytes.size()) return;
    bytes.replace(place, removed, text);
    const size_t length = static_cast<uint8_t>(bytes[8]) + 256 * static_cast<uint8_t>(bytes[9]) +
                          text.size() - removed;
    bytes[8] = static_cast<char>(length);
    bytes[9] = static_cast<char>(length >> 8);
  }

  std::string token() {
    return pick({"", " ", "'", "\"", "(", ")", "[", "{", "}", ",", ":", "-", "L", "0", "9", "True",
                 "'shape': (),", "'fortran_order': True,", "'descr': '>f8',"});
  }

  std::string extent() {
    switch (below(8)) {
      case 0:
      case 1:
        return std::to_string((uint64_t{1} << below(64)) - below(2));
      case 2:
        return c10::Join(",", std::vector<int>(pick({20, 63, 64, 65, 300}), 1));
      case 3:
        return pick({"-1", "-0", "2L", "007", "1e9", "18446744073709551617"});
      default:
        return std::to_string(below(4));
    }
  }

  size_t below(size_t limit) { return random_() % limit; }

  template <typename Value>
  Value pick(std::initializer_list<Value> values) {
    return values.begin()[below(values.size())];
  }

  std::mt19937_64 random_;
};

// The elements in C order and in this machine's byte order, fetched one byte at a time.
std::string spelt_elements(const NpyHeader& header, std::string_view data) {
  const size_t size = c10::elementSize(header.dtype);
  const size_t word = c10::isComplexType(header.dtype) ? size / 2 : size;
  const size_t swap = header.byte_order == std::endian::native ? 0 : word - 1;
  std::string elements(header.data_size(), '\0');
  for (size_t byte = 0; byte < elements.size(); ++byte) {
    size_t stored = byte / size;
    if (header.fortran_order) {
      size_t rest = std::exchange(stored, 0);
      for (auto extent = header.shape.rbegin(); extent != header.shape.rend(); ++extent) {
        stored = stored * *extent + rest % *extent;
        rest /= *extent;
      }
    }
    const char value = data.at(stored * size + ((byte % size) ^ swap));
    elements[byte] = header.dtype == at::kBool ? static_cast<char>(value != 0) : value;
  }
  return elements;
}

class RunnerNpyFuzz : public testing::Test {
 protected:
  void TearDown() override { ::close(descriptor_); }

  // Whether the bytes were accepted.
  bool check(const std::string& bytes) {
    EXPECT_EQ(::ftruncate(descriptor_, 0), 0);
    EXPECT_EQ(::pwrite(descriptor_, bytes.data(), bytes.size(), 0), std::ssize(bytes));
    at::Tensor array;
    try {
      array = read_npy(path_);
    } catch (const serving::Error& error) {
      check_refusal(error.what());
      return false;
    }
    const File file = File::open(path_);
    const NpyHeader header = read_npy_header(file);
    const std::string data = bytes.substr(bytes.size() - file.remaining().value_or(0));
    EXPECT_EQ(array.scalar_type(), header.dtype);
    EXPECT_EQ(array.sizes().vec(), header.shape);
    EXPECT_EQ(array_bytes(array), spelt_elements(header, data));
    return true;
  }

 private:
  // Only the reader's own words pass: torch's would mean that a bad size got as far as a tensor.
  void check_refusal(std::string_view message) const {
    static constexpr auto kCauses =
        std::to_array<std::string_view>({"is ", "malformed .npy header", "unknown .npy version",
                                         "dtype '", "a structured", "shape "});
    EXPECT_TRUE(std::ranges::any_of(kCauses, [&](std::string_view cause) {
      return message.starts_with(c10::str(path_, ": ", cause));
    })) << message;
    EXPECT_TRUE(std::ranges::none_of(message, [](unsigned char c) { return std::iscntrl(c); }));
  }

  int descriptor_ = ::memfd_create("npy", 0);
  std::string path_ = "/dev/fd/" + std::to_string(descriptor_);
};

TEST_F(RunnerNpyFuzz, GivesTheRightArrayOrOneLine) {
  const char* const wanted = std::getenv("SCENEOPS_FUZZ_CASES");
  const int cases = wanted != nullptr ? std::stoi(wanted) : 3000;
  int accepted = 0;
  for (int seed = 0; seed < cases && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    NpyMutator mutator(seed);
    std::string bytes = mutator.file(mutator.header());
    EXPECT_TRUE(check(bytes));
    mutator.damage(bytes);
    accepted += static_cast<int>(check(bytes));
  }
  // Mutations that nearly all fail at the first byte would show little.
  EXPECT_GE(accepted, cases / 10);
  RecordProperty("accepted", accepted);
}

}  // namespace
}  // namespace sceneops::runner
