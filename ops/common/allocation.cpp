#include "ops/common/allocation.h"

#include <ATen/Context.h>
#include <ATen/ops/empty.h>

#ifdef SCENEOPS_WITH_CUDA
#include <ATen/cuda/EmptyTensor.h>
#endif

namespace sceneops {

at::Tensor allocate(c10::SymIntArrayRef sizes, at::ScalarType type, const at::Tensor& near) {
#ifdef SCENEOPS_WITH_CUDA
  // The dispatcher adds most of a microsecond, which shows beside a short kernel. Fake tensors need
  // it, and so does deterministic mode, where it fills new memory.
  if (near.is_cuda() && !near.unsafeGetTensorImpl()->is_python_dispatch() &&
      !at::globalContext().deterministicAlgorithms()) {
    return at::detail::empty_cuda(C10_AS_INTARRAYREF_SLOW(sizes), type, near.device(), {});
  }
#endif
  return at::empty_symint(sizes, near.options().dtype(type));
}

}  // namespace sceneops
