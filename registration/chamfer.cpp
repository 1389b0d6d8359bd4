#include "ops/chamfer/chamfer.h"

#include "registration/define.h"

namespace sceneops {

TORCH_LIBRARY_FRAGMENT(sceneops, m) {
  // Under autocast, a network's half-precision points may be compared with float32 ones.
  define<chamfer, kFloat32, kFloat32>(
      m,
      "chamfer(Tensor x, Tensor y, Tensor? x_lengths=None, Tensor? y_lengths=None, int norm=2) "
      "-> (Tensor dist1, Tensor dist2, Tensor idx1, Tensor idx2)");
  define<knn, kFloat32, kFloat32>(
      m,
      "knn(Tensor query, Tensor points, SymInt k, Tensor? query_lengths=None, "
      "Tensor? point_lengths=None, int norm=2) -> (Tensor dist, Tensor idx)");
  define<_knn_backward>(
      m,
      "_knn_backward(Tensor grad, Tensor query, Tensor points, Tensor idx, int norm) "
      "-> (Tensor, Tensor)");
}

}  // namespace sceneops
