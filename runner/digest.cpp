#include "runner/digest.h"

#include <ATen/ops/empty.h>
#include <c10/util/hash.h>

#include <functional>

#include "runner/npy.h"

namespace sceneops::runner {

void Digest::add(size_t number) {
  value_ = c10::hash_combine(value_, number);
}

void Digest::add(std::string_view bytes) {
  add(std::hash<std::string_view>{}(bytes));
}

void Digest::add_array(const at::Tensor& array) {
  add(describe_array(array));
  add(array_bytes(array));
}

void Digest::add_state(const at::Tensor& tensor) {
  if (!tensor.defined()) {
    return;
  }
  if (!tensor.is_inference()) {
    add(static_cast<size_t>(tensor._version()));
  }
  if (tensor.has_storage() && !tensor.is_meta()) {
    // Bytes can be copied whatever the dtype and strides.
    const at::Tensor bytes = at::empty({0}, at::TensorOptions(tensor.device()).dtype(at::kByte));
    add(array_bytes(bytes.set_(tensor.storage()).cpu()));
  }
  if (tensor.requires_grad() && tensor.is_leaf()) {
    add_state(tensor.grad());
  }
}

}  // namespace sceneops::runner
