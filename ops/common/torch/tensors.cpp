#include "ops/common/torch/tensors.h"

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>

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

}  // namespace sceneops
