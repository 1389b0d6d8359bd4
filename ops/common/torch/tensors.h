// Between an operator's tensors and its kernels: allocation, conversion, and accessors.

#pragma once

#include <ATen/OpMathType.h>
#include <ATen/core/Tensor.h>

#include "ops/common/accessor.h"

namespace sceneops {

// A contiguous, uninitialised tensor on the device of `near`. Only for an operator's `kernel`: it
// bypasses the dispatcher, so a trace of a composite operator would not see it.
at::Tensor allocate(c10::SymIntArrayRef sizes, at::ScalarType type, const at::Tensor& near);

// An uninitialised channels-last (N, C, H, W) map, whose strides need no guard on a size of 1.
at::Tensor allocate_map(c10::SymIntArrayRef sizes, at::ScalarType type, const at::Tensor& near);

// A contiguous gradient for `input`, or an undefined tensor if none is wanted.
inline at::Tensor allocate_gradient(const at::Tensor& input, bool is_wanted) {
  return is_wanted ? allocate(input.sym_sizes(), input.scalar_type(), input) : at::Tensor();
}

// An operator cannot return an undefined tensor, so an empty one like `near` stands for it.
inline at::Tensor or_empty(const at::Tensor& result, const at::Tensor& near) {
  return result.defined() ? result : allocate({0}, near.scalar_type(), near);
}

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

inline Accessor accessor_of(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  return {address<void>(tensor), tensor.stride(0), tensor.stride(1), tensor.stride(2),
          tensor.stride(3)};
}

inline NchwSizes sizes_of(const at::Tensor& tensor) {
  return {tensor.size(0), tensor.size(1), tensor.size(2), tensor.size(3)};
}

// For a contiguous tensor with at least one column. Every axis but the last counts rows.
inline Matrix matrix_of(const at::Tensor& tensor) {
  return {address<void>(tensor), tensor.numel() / tensor.size(-1), tensor.size(-1),
          static_cast<int>(tensor.element_size())};
}

// For a tensor that has passed the floating-point check.
inline Dtype dtype_of(const at::Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case at::kHalf:
      return Dtype::kFloat16;
    case at::kBFloat16:
      return Dtype::kBFloat16;
    case at::kFloat:
      return Dtype::kFloat32;
    default:
      return Dtype::kFloat64;
  }
}

// The type in which a tensor's values are multiplied and summed.
inline at::ScalarType opmath_type(const at::Tensor& tensor) {
  return at::toOpMathType(tensor.scalar_type());
}

// For kernels that compute on half types only on CUDA, and take float32 for them on the CPU.
inline at::ScalarType kernel_type(const at::Tensor& tensor) {
  return tensor.is_cpu() ? opmath_type(tensor) : tensor.scalar_type();
}

// The tensor in its opmath type: itself unless it is half. Undefined stays undefined.
inline at::Tensor to_opmath(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.to(opmath_type(tensor)) : tensor;
}

// The tensor contiguous in `format` and `type`, in one copy at most.
inline at::Tensor contiguous_as(const at::Tensor& tensor, at::ScalarType type,
                                at::MemoryFormat format = at::MemoryFormat::Contiguous) {
  return tensor.scalar_type() == type ? tensor.contiguous(format)
                                      : tensor.to(type, false, false, format);
}

inline at::Tensor contiguous_opmath(const at::Tensor& tensor) {
  return contiguous_as(tensor, opmath_type(tensor));
}

// Whether a GPU's widest loads can start at the tensor's first element.
inline bool is_aligned(const at::Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(address<void>(tensor)) % kPieceBytes == 0;
}

// The CPU kernels take any address.
inline at::Tensor aligned(const at::Tensor& tensor) {
  return tensor.is_cpu() || is_aligned(tensor) ? tensor : tensor.clone();
}

// Shrinks a result that was allocated before its size was known.
inline at::Tensor first_rows(const at::Tensor& result, int64_t rows) {
  if (rows == result.size(0)) return result;
  const auto allocated = static_cast<int64_t>(result.nbytes());
  at::DimVector sizes(result.sizes());
  sizes[0] = rows;
  result.resize_(sizes);
  // A result should not hold on to a large allocation. On a GPU, a copy is worth it only then.
  constexpr int64_t kMostSpareBytes = 1 << 23;
  const auto used = static_cast<int64_t>(result.nbytes());
  const bool is_wasteful = allocated - used > max(used, kMostSpareBytes);
  return is_wasteful || result.is_cpu() ? result.clone() : result;
}

// Where a kernel writes `result` when it works in `type` and `format`: in place if it can, or else
// in a temporary that copy_back() copies over. An undefined result stays undefined.
class OutputBuffer {
 public:
  OutputBuffer(const at::Tensor& result, at::ScalarType type,
               at::MemoryFormat format = at::MemoryFormat::Contiguous)
      : result_(result), tensor_(result) {
    if (result.defined() && (result.scalar_type() != type || !result.is_contiguous(format))) {
      tensor_ = result.new_empty({0}, result.options().dtype(type)).resize_(result.sizes(), format);
    }
  }

  // In the result's own format, and its opmath type.
  explicit OutputBuffer(const at::Tensor& result)
      : OutputBuffer(
            result, result.defined() ? opmath_type(result) : at::kFloat,
            result.defined() ? result.suggest_memory_format() : at::MemoryFormat::Contiguous) {}

  const at::Tensor& tensor() const { return tensor_; }

  void copy_back() const {
    if (!tensor_.is_same(result_)) result_.copy_(tensor_);
  }

 private:
  at::Tensor result_;
  at::Tensor tensor_;
};

}  // namespace sceneops
