// Reads and writes NumPy's .npy format. npy_header.cpp handles the header, and npy.cpp the data.

#pragma once

#include <ATen/core/Tensor.h>

#include <bit>
#include <filesystem>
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

/// All the bytes that precede the data. `mark` spaces replace the trailing comma of NumPy's dict.
/// Every reader accepts both, and the difference lets us recognise the files that we wrote.
std::string encode_npy_header(const NpyHeader& header, size_t mark = 0);

/// Reads a .npy file as a contiguous CPU tensor. Throws an Error that names the file.
at::Tensor read_npy(const std::filesystem::path& path);

/// A copy of any tensor in the form that a .npy file holds: dense, contiguous and on the CPU. A
/// type that NumPy lacks, such as bfloat16, is widened to float32 or complex64.
at::Tensor to_array(const at::Tensor& tensor);

/// The data of an array that came from to_array or read_npy.
std::string_view array_bytes(const at::Tensor& array);

/// Writes an array that came from to_array or read_npy. See encode_npy_header for `mark`.
void write_npy(const File& file, const at::Tensor& array, size_t mark = 0);

/// Whether the file has exactly the header that write_npy gives it with `mark`. NumPy's do not.
bool is_from_write_npy(const std::filesystem::path& path, size_t mark);

}  // namespace sceneops::runner
