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
  const std::string found = ") -> (Tensor dist, Tensor idx)";
  define<ball_query, kFloat32, kFloat32>(
      m,
      "ball_query(Tensor query, Tensor points, float radius, SymInt k, "
      "Tensor? query_lengths=None, Tensor? point_lengths=None, float min_radius=0." +
          found);
  define<_neighbor_index>(
      m, "_neighbor_index(Tensor points, Tensor? lengths) -> (Tensor bits, Tensor tree)");
  define<_indexed_knn>(
      m,
      "_indexed_knn(Tensor query, Tensor bits, Tensor tree, SymInt k, Tensor? query_lengths, "
      "int norm" +
          found);
  define<_indexed_ball_query>(
      m,
      "_indexed_ball_query(Tensor query, Tensor bits, Tensor tree, float radius, SymInt k, "
      "Tensor? query_lengths, float min_radius" +
          found);
  define<_knn_backward>(
      m,
      "_knn_backward(Tensor grad, Tensor query, Tensor points, Tensor idx, int norm) "
      "-> (Tensor, Tensor)");
}

}  // namespace sceneops
