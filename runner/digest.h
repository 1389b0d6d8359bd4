#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <string_view>

namespace sceneops::runner {

/// A hash of all that was added, in order. It serves within one process.
class Digest {
 public:
  void add(size_t number);
  void add(std::string_view bytes);
  /// The dtype, shape and values of an array from to_array.
  void add_array(const at::Tensor& array);
  /// Any tensor's memory and gradient, and its count of writes, which also shows a write that left
  /// the values as they were.
  void add_state(const at::Tensor& tensor);

  [[nodiscard]] size_t value() const { return value_; }

 private:
  size_t value_ = 0;
};

}  // namespace sceneops::runner
