#include "ops/attention/attention.h"

#include "registration/define.h"

namespace sceneops {

TORCH_LIBRARY_FRAGMENT(sceneops, m) {
  // The lists are optional, since a package cannot pass an empty one.
  const std::string inputs =
      "Tensor value, Tensor locations, Tensor weights, SymInt[]? sizes, Tensor? shapes, ";

  define<deformable_attention>(
      m,
      "deformable_attention(Tensor value, Tensor shapes, Tensor locations, Tensor weights, "
      "int[]? points=None, Tensor? starts=None, bool discrete=False) -> Tensor");
  define<_deformable_attention>(m, "_deformable_attention(" + inputs +
                                       "Tensor? starts, int[]? points, bool discrete) -> Tensor");
  define<_deformable_attention_backward>(
      m, "_deformable_attention_backward(Tensor grad, " + inputs +
             "int[]? points, bool discrete, bool[2] output_mask) -> (Tensor, Tensor, Tensor)");
}

}  // namespace sceneops
