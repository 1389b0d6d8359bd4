// Walks over the nested lists, tuples and dicts that models take and return.

#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <functional>
#include <string>
#include <vector>

#include "ops/common/export.h"

namespace sceneops::serving {

/// The items of a list or a tuple.
SCENEOPS_API c10::ArrayRef<c10::IValue> items_of(const c10::IValue& sequence);

/// A dict's key as Python subscripts it: "['boxes']", "[3]".
std::string subscript(const c10::IValue& key);

using LeafVisitor = std::function<void(const std::string& name, const c10::IValue& leaf)>;

/// Visits all that is neither a container nor None, depth first, with subscripts added to `name`.
SCENEOPS_API void for_each_leaf(const c10::IValue& value, const std::string& name,
                                const LeafVisitor& visit);

/// The tensors in `value`, depth first.
std::vector<at::Tensor> tensors_in(const c10::IValue& value);

/// `value` in new containers of the same types, with its tensors replaced in depth-first order.
c10::IValue replace_tensors(const c10::IValue& value, c10::ArrayRef<at::Tensor> tensors);

/// Whether a tensor is an ordinary array: not sparse, quantized or nested.
inline bool is_dense(const at::Tensor& tensor) {
  return tensor.layout() == c10::kStrided && !tensor.is_quantized() && !tensor.is_nested();
}

/// A leaf as a tensor, which for a number is 0-d. Undefined for a string or an object.
SCENEOPS_API at::Tensor leaf_tensor(const c10::IValue& leaf);

/// A dtype's name in Python, such as "float32".
SCENEOPS_API std::string dtype_name(c10::ScalarType dtype);

/// A shape as Python prints it: "()", "(3,)", "(2, 3)".
template <typename Sizes>
std::string format_shape(const Sizes& sizes) {
  return c10::str("(", c10::Join(", ", sizes), sizes.size() == 1 ? ",)" : ")");
}

/// Dtype and shape: "float32 (2, 3)".
SCENEOPS_API std::string describe_tensor(const at::Tensor& tensor);

/// What came, for a message: "float32 (2, 3)", "a list of 2", "0.5".
std::string describe_value(const c10::IValue& value);

}  // namespace sceneops::serving
