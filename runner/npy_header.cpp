#include <algorithm>
#include <array>
#include <charconv>
#include <limits>
#include <set>

#include "runner/npy.h"
#include "serving/error.h"
#include "serving/values.h"

namespace sceneops::runner {
namespace {

using serving::fail;
using serving::format_shape;

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::string_view kZipMagic = "PK";
constexpr size_t kDataAlignment = 64;
// Far above any real header, and low enough that a corrupt length cannot exhaust memory.
constexpr size_t kMaxDictSize = size_t{1} << 20;

struct NpyDtype {
  c10::ScalarType dtype;
  std::string_view code;
};

constexpr auto kDtypes = std::to_array<NpyDtype>({
    {c10::kBool, "b1"},
    {c10::kChar, "i1"},
    {c10::kShort, "i2"},
    {c10::kInt, "i4"},
    {c10::kLong, "i8"},
    {c10::kByte, "u1"},
    {c10::kUInt16, "u2"},
    {c10::kUInt32, "u4"},
    {c10::kUInt64, "u8"},
    {c10::kHalf, "f2"},
    {c10::kFloat, "f4"},
    {c10::kDouble, "f8"},
    {c10::kComplexFloat, "c8"},
    {c10::kComplexDouble, "c16"},
});

template <typename Field>
const NpyDtype* find_dtype(Field NpyDtype::*field, Field value) {
  for (const NpyDtype& entry : kDtypes) {
    if (entry.*field == value) {
      return &entry;
    }
  }
  return nullptr;
}

std::string_view unsupported_kind(std::string_view code) {
  switch (code.empty() ? '\0' : code.front()) {
    case 'O':
      return " (Python objects)";
    case 'S':
    case 'U':
      return " (strings)";
    case 'M':
    case 'm':
      return " (dates or durations)";
    case 'V':
      return " (raw bytes)";
    default:
      return "";
  }
}

// Reads the few Python literals that a header holds.
class DictParser {
 public:
  explicit DictParser(std::string_view text) : rest_(text) {}

  NpyHeader parse() {
    std::set<std::string_view> keys;
    sequence("{", "}", [&] {
      const std::string_view key = string();
      keys.insert(key);
      expect(":");
      value_of(key);
    });
    skip_spaces();
    if (!rest_.empty()) {
      malformed("the end");
    }
    for (const std::string_view key : {"descr", "fortran_order", "shape"}) {
      if (!keys.contains(key)) {
        fail("malformed .npy header: '", key, "' is missing");
      }
    }
    return header_;
  }

 private:
  void value_of(std::string_view key) {
    if (key == "descr") {
      descr();
    } else if (key == "fortran_order") {
      header_.fortran_order = boolean();
    } else if (key == "shape") {
      header_.shape.clear();
      sequence("(", ")", [&] { header_.shape.push_back(dimension()); });
    } else {
      fail("malformed .npy header: unknown key '", key, "'");
    }
  }

  void descr() {
    if (accept("[")) {
      fail("a structured dtype has no tensor equivalent");
    }
    const std::string_view text = string();
    const std::string_view code = text.substr(text.find_first_of("<>|=") == 0 ? 1 : 0);
    const NpyDtype* entry = find_dtype(&NpyDtype::code, code);
    if (entry == nullptr) {
      fail("dtype '", text, "'", unsupported_kind(code), " has no tensor equivalent");
    }
    header_.dtype = entry->dtype;
    if (text.starts_with('<')) {
      header_.byte_order = std::endian::little;
    } else if (text.starts_with('>')) {
      header_.byte_order = std::endian::big;
    }
  }

  // Comma-separated items between brackets; a trailing comma is allowed.
  template <typename Item>
  void sequence(std::string_view open, std::string_view close, const Item& item) {
    expect(open);
    while (!accept(close)) {
      item();
      if (!accept(",")) {
        expect(close);
        return;
      }
    }
  }

  std::string_view string() {
    for (const std::string_view quote : {"'", "\""}) {
      if (accept(quote)) {
        const std::string_view text = rest_.substr(0, rest_.find(quote));
        rest_.remove_prefix(text.size());
        expect(quote);
        return text;
      }
    }
    malformed("a string");
  }

  bool boolean() {
    if (accept("True")) {
      return true;
    }
    if (accept("False")) {
      return false;
    }
    malformed("True or False");
  }

  int64_t dimension() {
    skip_spaces();
    int64_t size = 0;
    const auto [stop, status] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
    if (status != std::errc{} || size < 0) {
      malformed("a size from 0 to 2^63 - 1");
    }
    rest_.remove_prefix(static_cast<size_t>(stop - rest_.data()));
    accept("L");  // Python 2 wrote its long integers so.
    return size;
  }

  void skip_spaces() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool accept(std::string_view token) {
    skip_spaces();
    const bool found = rest_.starts_with(token);
    if (found) {
      rest_.remove_prefix(token.size());
    }
    return found;
  }

  void expect(std::string_view token) {
    if (!accept(token)) {
      malformed(token);
    }
  }

  [[noreturn]] void malformed(std::string_view expected) const {
    constexpr size_t kExcerptSize = 24;
    fail("malformed .npy header: expected ", expected, " at \"", rest_.substr(0, kExcerptSize),
         "\"");
  }

  std::string_view rest_;
  NpyHeader header_;
};

void read_magic(const File& file) {
  std::string start(kMagic.size(), '\0');
  start.resize(file.read(start));
  if (start.empty()) {
    fail("is empty");
  }
  if (start.starts_with(kZipMagic)) {
    fail("is a zip archive (.npz or .pt), not a .npy file; save each array with numpy.save");
  }
  // A part of the magic string is a cut-off file, which the next read reports.
  if (!kMagic.starts_with(start)) {
    fail("is not a .npy file");
  }
}

std::string read_header_bytes(const File& file, size_t count) {
  std::string bytes(count, '\0');
  if (file.read(bytes) < count) {
    fail("is cut off within its header");
  }
  return bytes;
}

size_t read_little_endian(const File& file, size_t width) {
  const std::string bytes = read_header_bytes(file, width);
  size_t value = 0;
  for (size_t i = 0; i < width; ++i) {
    value |= size_t{static_cast<unsigned char>(bytes[i])} << (8 * i);
  }
  return value;
}

void append_little_endian(std::string& bytes, size_t value, size_t width) {
  for (size_t i = 0; i < width; ++i) {
    bytes += static_cast<char>(value >> (8 * i));
  }
}

// Version 2.0 widened the length field. 3.0 only allows UTF-8 in the field names of records.
constexpr size_t length_field_width(size_t major_version) {
  return major_version == 1 ? 2 : 4;
}

std::string encode_descr(const NpyHeader& header) {
  const NpyDtype* entry = find_dtype(&NpyDtype::dtype, header.dtype);
  if (entry == nullptr) {
    fail("NumPy has no equivalent of dtype ", header.dtype);
  }
  if (c10::elementSize(header.dtype) == 1) {
    return c10::str('|', entry->code);
  }
  return c10::str(header.byte_order == std::endian::little ? '<' : '>', entry->code);
}

}  // namespace

size_t NpyHeader::data_size() const {
  // Zeros are skipped, because the strides of an empty array must fit too.
  auto size = static_cast<int64_t>(c10::elementSize(dtype));
  bool empty = false;
  for (const int64_t extent : shape) {
    if (extent == 0) {
      empty = true;
    } else if (size > std::numeric_limits<int64_t>::max() / extent) {
      fail("shape ", format_shape(shape), " is too large");
    } else {
      size *= extent;
    }
  }
  return empty ? 0 : static_cast<size_t>(size);
}

NpyHeader parse_npy_header(std::string_view dict) {
  return DictParser(dict).parse();
}

NpyHeader read_npy_header(const File& file) {
  read_magic(file);
  const size_t major = read_little_endian(file, 1);
  const size_t minor = read_little_endian(file, 1);
  if (major < 1 || major > 3 || minor != 0) {
    fail("unknown .npy version ", major, ".", minor);
  }
  const size_t dict_size = read_little_endian(file, length_field_width(major));
  if (dict_size > kMaxDictSize) {
    fail("malformed .npy header: it claims to be ", dict_size, " bytes long");
  }
  return parse_npy_header(read_header_bytes(file, dict_size));
}

std::string encode_npy_header(const NpyHeader& header, size_t mark) {
  std::string dict =
      c10::str("{'descr': '", encode_descr(header),
               "', 'fortran_order': ", header.fortran_order ? "True" : "False",
               ", 'shape': ", format_shape(header.shape), std::string(mark, ' '), "}");
  const size_t major = dict.size() + kDataAlignment <= std::numeric_limits<uint16_t>::max() ? 1 : 2;

  std::string bytes(kMagic);
  append_little_endian(bytes, major, 1);
  append_little_endian(bytes, 0, 1);
  const size_t unpadded_size = bytes.size() + length_field_width(major) + dict.size();
  dict.append(kDataAlignment - 1 - unpadded_size % kDataAlignment, ' ').append("\n");
  append_little_endian(bytes, dict.size(), length_field_width(major));
  return bytes + dict;
}

}  // namespace sceneops::runner
