// The dtypes and shapes that a package takes, and how messages write them.

#pragma once

#include <ATen/core/Tensor.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace sceneops::serving {

struct TensorParameter {
  std::string name;
  std::vector<std::string> dtypes;
  /// Each a number, or a name that stands for the same size wherever it appears.
  std::vector<std::string> sizes;
};

using Signature = std::vector<TensorParameter>;

/// An input, and what error messages call it.
struct NamedTensor {
  std::string name;
  at::Tensor tensor;
};

/// Reads what python/sceneops/export/signature.py writes: "points float32 N0 4;count int64".
/// An image has two dtypes, as in "float32|uint8".
Signature parse_signature(std::string_view text);

/// Throws Error unless `inputs` fit `parameters` in number, dtype and shape.
void check_signature(const Signature& parameters, std::span<const NamedTensor> inputs);

/// A dtype's name in Python, such as "float32".
std::string dtype_name(c10::ScalarType dtype);

/// A shape as Python prints it: "()", "(3,)", "(2, 3)".
template <typename Sizes>
std::string format_shape(const Sizes& sizes) {
  return c10::str("(", c10::Join(", ", sizes), sizes.size() == 1 ? ",)" : ")");
}

/// Dtype and shape: "float32 (2, 3)".
std::string describe_tensor(const at::Tensor& tensor);

}  // namespace sceneops::serving
