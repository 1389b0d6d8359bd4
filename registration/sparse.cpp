#include "ops/sparse/sparse.h"

#include "registration/define.h"

namespace sceneops {

TORCH_LIBRARY_FRAGMENT(sceneops, m) {
  const std::string sites = "Tensor sites, SymInt[] spatial_shape, SymInt batch_size";

  define<submanifold_neighbors>(
      m, "submanifold_neighbors(" + sites + ", int[] kernel_size, int[] dilation) -> Tensor",
      kSynchronizing);
  define<invert_neighbors>(m, "invert_neighbors(Tensor neighbors, SymInt inputs) -> Tensor",
                           kSynchronizing);
  define<sparse_conv, kLowerPrecision, kLowerPrecision, kKeep, kLowerPrecision, kLowerPrecision>(
      m,
      "sparse_conv(Tensor features, Tensor weight, Tensor neighbors, Tensor? bias=None, "
      "Tensor? residual=None, bool relu=False, Tensor? inverse=None) -> Tensor");
  define<_sparse_conv_weight_backward, kLowerPrecision, kLowerPrecision>(
      m, "_sparse_conv_weight_backward(Tensor grad, Tensor features, Tensor neighbors) -> Tensor");
  define<sparse_max_pool>(m, "sparse_max_pool(Tensor features, Tensor neighbors) -> Tensor");
  define<_sparse_max_pool_backward>(m,
                                    "_sparse_max_pool_backward(Tensor grad, Tensor features, "
                                    "Tensor neighbors, Tensor inverse) -> Tensor");
  define<sparse_to_dense>(m, "sparse_to_dense(Tensor features, " + sites + ") -> Tensor",
                          kSynchronizing);
  define<_sparse_backbone>(
      m,
      "_sparse_backbone(Tensor features, Tensor sites, Tensor? mask, int[] spatial_shape, "
      "SymInt batch_size, Tensor[] weights, Tensor[] biases, int[] layers, int? capacity=None) "
      "-> Tensor");

  m.set_python_module("sceneops._sparse");  // Which has the fake kernel.
  define<strided_neighbors>(m,
                            "strided_neighbors(" + sites +
                                ", int[] kernel_size, int[] stride, int[] padding, int[] dilation) "
                                "-> (Tensor sites, Tensor neighbors)",
                            kSizedByData);
}

}  // namespace sceneops
