#include "runner/npy.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <numeric>
#include <span>
#include <vector>

#include "serving/error.h"
#include "serving/values.h"

namespace sceneops::runner {
namespace {

void swap_byte_order(std::span<char> data, c10::ScalarType dtype) {
  // The two parts of a complex number keep their places.
  const size_t width = c10::elementSize(c10::toRealValueType(dtype));
  for (size_t offset = 0; offset < data.size(); offset += width) {
    const std::span<char> word = data.subspan(offset, width);
    std::reverse(word.begin(), word.end());
  }
}

void check_complete(const NpyHeader& header, uint64_t bytes_present) {
  if (bytes_present < header.data_size()) {
    serving::fail("is cut off: ", serving::dtype_name(header.dtype), " ",
                  serving::format_shape(header.shape), " takes ", header.data_size(),
                  " bytes, but only ", bytes_present, " follow the header");
  }
}

at::Tensor reverse_dimensions(const at::Tensor& tensor) {
  std::vector<int64_t> order(static_cast<size_t>(tensor.dim()));
  std::iota(order.rbegin(), order.rend(), 0);
  return tensor.permute(order);
}

at::Tensor read_array(const File& file) {
  const NpyHeader header = read_npy_header(file);
  // Checked before allocating too, so that a corrupt shape is not reported as a lack of memory.
  check_complete(header, file.remaining().value_or(header.data_size()));

  // Fortran order is C order with the dimensions reversed.
  std::vector<int64_t> stored_shape = header.shape;
  if (header.fortran_order) {
    std::reverse(stored_shape.begin(), stored_shape.end());
  }
  const at::Tensor stored = at::empty(stored_shape, header.dtype);
  const std::span data(static_cast<char*>(stored.mutable_data_ptr()), stored.nbytes());
  check_complete(header, file.read(data));

  if (header.byte_order != std::endian::native) {
    swap_byte_order(data, header.dtype);
  }
  if (header.dtype == at::kBool) {
    // NumPy takes any non-zero byte for true; C++ allows only 1.
    std::replace_if(
        data.begin(), data.end(), [](char byte) { return byte != 0; }, char{1});
  }
  return header.fortran_order ? reverse_dimensions(stored).contiguous() : stored;
}

c10::ScalarType stored_dtype(c10::ScalarType dtype) {
  if (c10::isReducedFloatingType(dtype) && dtype != at::kHalf) {
    return at::kFloat;
  }
  return dtype == at::kComplexHalf ? at::kComplexFloat : dtype;
}

}  // namespace

at::Tensor read_npy(const std::filesystem::path& path) {
  return serving::with_context(path.string(), [&] { return read_array(File::open(path)); });
}

at::Tensor to_array(const at::Tensor& tensor) {
  const at::Tensor dense = tensor.is_quantized() ? tensor.dequantize() : tensor.detach().to_dense();
  // Copying into a fresh tensor also applies a pending conjugation or negation.
  return at::empty(dense.sizes(), stored_dtype(dense.scalar_type())).copy_(dense);
}

std::string_view array_bytes(const at::Tensor& array) {
  TORCH_INTERNAL_ASSERT(array.is_cpu() && array.is_contiguous());
  return {static_cast<const char*>(array.const_data_ptr()), array.nbytes()};
}

void write_npy(const File& file, const at::Tensor& array, size_t mark) {
  file.write(encode_npy_header({.dtype = array.scalar_type(), .shape = array.sizes().vec()}, mark));
  file.write(array_bytes(array));
}

bool is_from_write_npy(const std::filesystem::path& path, size_t mark) {
  try {
    const std::string expected = encode_npy_header(read_npy_header(File::open(path)), mark);
    std::string actual(expected.size(), '\0');
    return File::open(path).read(actual) == actual.size() && actual == expected;
  } catch (const serving::Error&) {
    return false;
  }
}

}  // namespace sceneops::runner
