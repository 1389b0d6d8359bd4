#pragma once

#include <c10/core/ScalarType.h>
#include <c10/util/ArrayRef.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "runner/file.h"

namespace sceneops::runner {

/// What the header of a .npy file says about the bytes that follow it.
struct NpyHeader {
  c10::ScalarType dtype = c10::ScalarType::Undefined;
  std::vector<int64_t> shape;
  std::endian byte_order = std::endian::native;
  bool fortran_order = false;

  /// The size of the data in bytes. Throws Error if the shape overflows 64-bit offsets.
  [[nodiscard]] size_t data_size() const;

  bool operator==(const NpyHeader&) const = default;
};

/// Parses the header's Python dict, such as "{'descr': '<f4', 'fortran_order': False,
/// 'shape': (2, 3), }". Throws Error if it is malformed or its dtype has no tensor equivalent.
NpyHeader parse_npy_header(std::string_view dict);

/// Reads a header of version 1.0, 2.0 or 3.0, and leaves `file` at the first byte of data.
NpyHeader read_npy_header(const File& file);

/// All the bytes that precede the data. Where NumPy's dict has a trailing comma, this one has
/// `mark` spaces: every reader takes both, and the difference tells our files from NumPy's.
std::string encode_npy_header(const NpyHeader& header, size_t mark = 0);

/// NumPy's name for a dtype, such as "float32"; torch's own name where NumPy has none.
std::string dtype_name(c10::ScalarType dtype);

/// A shape as Python prints it: "()", "(3,)", "(2, 3)".
std::string format_shape(c10::IntArrayRef shape);

}  // namespace sceneops::runner
