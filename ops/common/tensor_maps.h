// Between an operator's tensors and its kernels: packing, and the descriptions in maps.h.

#pragma once

#include <ATen/OpMathType.h>
#include <ATen/core/Tensor.h>

#include "ops/common/allocation.h"
#include "ops/common/maps.h"

namespace sceneops {

// Null for an undefined tensor. A copy-on-write input stays shared; results are fresh, so they
// never are.
template <class T>
T* address(const at::Tensor& tensor) {
  return tensor.defined() ? static_cast<T*>(const_cast<void*>(tensor.const_data_ptr())) : nullptr;
}

// Tells autograd and copy-on-write that a kernel is about to change the tensor.
inline void announce_write(const at::Tensor& tensor) {
  tensor.unsafeGetTensorImpl()->bump_version();
  tensor.mutable_data_ptr();
}

inline Maps maps_of(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  return {address<void>(tensor), tensor.stride(0), tensor.stride(1), tensor.stride(2),
          tensor.stride(3)};
}

inline MapSizes sizes_of(const at::Tensor& tensor) {
  return {tensor.size(0), tensor.size(1), tensor.size(2), tensor.size(3)};
}

// For a tensor that has passed the floating-point check.
inline Scalar scalar_of(const at::Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case at::kHalf:
      return Scalar::kFloat16;
    case at::kBFloat16:
      return Scalar::kBFloat16;
    case at::kFloat:
      return Scalar::kFloat32;
    default:
      return Scalar::kFloat64;
  }
}

// Returns run(T{}) for the dtype of a float32 or float64 tensor.
template <class Run>
auto with_real(const at::Tensor& tensor, Run run) {
  return with_real(static_cast<int>(tensor.element_size()), run);
}

// The type in which a tensor's values are multiplied and summed.
inline at::ScalarType wide_type(const at::Tensor& tensor) {
  return at::toOpMathType(tensor.scalar_type());
}

// The tensor in that type: itself unless it is half. Undefined stays undefined.
inline at::Tensor widened(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.to(wide_type(tensor)) : tensor;
}

// The tensor densely packed in `format` and `type`, in one copy at most.
inline at::Tensor packed(const at::Tensor& tensor, at::ScalarType type,
                         at::MemoryFormat format = at::MemoryFormat::Contiguous) {
  return tensor.scalar_type() == type ? tensor.contiguous(format)
                                      : tensor.to(type, false, false, format);
}

inline at::Tensor packed_wide(const at::Tensor& tensor) {
  return packed(tensor, wide_type(tensor));
}

// Cuts a result that was allocated before its size was known.
inline at::Tensor first_rows(const at::Tensor& result, int64_t rows) {
  if (rows == result.size(0)) return result;
  const auto allocated = static_cast<int64_t>(result.nbytes());
  at::DimVector sizes(result.sizes());
  sizes[0] = rows;
  result.resize_(sizes);
  // A result should not hold on to a large allocation. On a GPU, a copy is worth it only then.
  constexpr int64_t kMostSpareBytes = 1 << 23;
  const auto used = static_cast<int64_t>(result.nbytes());
  const bool is_wasteful = allocated - used > greater(used, kMostSpareBytes);
  return is_wasteful || result.is_cpu() ? result.clone() : result;
}

// Where a kernel writes `result` when it works in `type` and `format`: in place if it can, or else
// in a temporary that `deliver` copies over. An undefined result stays undefined.
class Scratch {
 public:
  Scratch(const at::Tensor& result, at::ScalarType type, at::MemoryFormat format)
      : result_(result), tensor_(result) {
    if (result.defined() && (result.scalar_type() != type || !result.is_contiguous(format))) {
      tensor_ = result.new_empty({0}, result.options().dtype(type)).resize_(result.sizes(), format);
    }
  }

  // In the result's own format, and its wide type.
  explicit Scratch(const at::Tensor& result)
      : Scratch(result, result.defined() ? wide_type(result) : at::kFloat,
                result.defined() ? result.suggest_memory_format() : at::MemoryFormat::Contiguous) {}

  const at::Tensor& tensor() const { return tensor_; }

  void deliver() const {
    if (!tensor_.is_same(result_)) result_.copy_(tensor_);
  }

 private:
  at::Tensor result_;
  at::Tensor tensor_;
};

}  // namespace sceneops
