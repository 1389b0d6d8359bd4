#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <string>
#include <string_view>

#include "runner/file.h"

namespace sceneops::runner {

/// Reads a .npy file as a contiguous CPU tensor. Throws an Error that names the file.
at::Tensor read_npy(const std::filesystem::path& path);

/// A copy of any tensor in the form that a .npy file holds: dense, contiguous and on the CPU. A
/// type that NumPy lacks, such as bfloat16, is widened to float32 or complex64.
at::Tensor to_array(const at::Tensor& tensor);

/// The data of an array that came from to_array or read_npy.
std::string_view array_bytes(const at::Tensor& array);

/// Writes an array that came from to_array or read_npy. The header grows by `mark` bytes.
void write_npy(const File& file, const at::Tensor& array, size_t mark = 0);

/// Whether the file has exactly the header that write_npy gives it with `mark`. NumPy's do not.
bool is_from_write_npy(const std::filesystem::path& path, size_t mark);

/// Dtype and shape in NumPy's words: "float32 (2, 3)".
std::string describe_array(const at::Tensor& array);

}  // namespace sceneops::runner
