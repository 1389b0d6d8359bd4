// Owns the sceneops namespace; each family adds its operators to it as a fragment.

#include <torch/library.h>

namespace {

bool built_with_cuda() {
#ifdef SCENEOPS_WITH_CUDA
  return true;
#else
  return false;
#endif
}

}  // namespace

TORCH_LIBRARY(sceneops, m) {
  m.def("_built_with_cuda() -> bool", &built_with_cuda);
}
