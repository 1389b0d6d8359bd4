#include "ops/common/torch/tensors.h"

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>

#ifdef SCENEOPS_WITH_CUDA
#include <ATen/cuda/EmptyTensor.h>
#endif

namespace sceneops {

at::Tensor allocate(c10::SymIntArrayRef sizes, at::ScalarType type, const at::Tensor& near) {
  // The dispatcher adds most of a microsecond, which shows beside a short kernel. Fake tensors need
  // it, and so does deterministic mode, where it fills new memory.
  const bool is_plain = !near.unsafeGetTensorImpl()->is_python_dispatch() &&
                        !at::globalContext().deterministicAlgorithms();
  if (is_plain && near.is_cpu()) return at::detail::empty_cpu(C10_AS_INTARRAYREF_SLOW(sizes), type);
#ifdef SCENEOPS_WITH_CUDA
  if (is_plain && near.is_cuda()) {
    return at::detail::empty_cuda(C10_AS_INTARRAYREF_SLOW(sizes), type, near.device(), {});
  }
#endif
  return at::empty_symint(sizes, near.options().dtype(type));
}

at::Tensor allocate_map(c10::SymIntArrayRef sizes, at::ScalarType type, const at::Tensor& near) {
  const c10::SymInt row = sizes[3] * sizes[1];
  return at::empty_strided_symint(sizes, {sizes[2] * row, 1, row, sizes[1]},
                                  near.options().dtype(type));
}

}  // namespace sceneops
