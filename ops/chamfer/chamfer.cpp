// The public functions go through the dispatcher, so C++ callers get autograd and tracing.

#include "ops/chamfer/chamfer.h"

#include "ops/common/find_operator.h"

namespace sceneops {

ChamferResult chamfer(const at::Tensor& x, const at::Tensor& y,
                      const std::optional<at::Tensor>& x_lengths,
                      const std::optional<at::Tensor>& y_lengths, int64_t norm) {
  static const auto op = find_operator("sceneops::chamfer", chamfer);
  return op.call(x, y, x_lengths, y_lengths, norm);
}

TensorPair knn(const at::Tensor& query, const at::Tensor& points, c10::SymInt k,
               const std::optional<at::Tensor>& query_lengths,
               const std::optional<at::Tensor>& point_lengths, int64_t norm) {
  static const auto op = find_operator("sceneops::knn", knn);
  return op.call(query, points, k, query_lengths, point_lengths, norm);
}

TensorPair _knn_backward(const at::Tensor& grad, const at::Tensor& query, const at::Tensor& points,
                         const at::Tensor& idx, int64_t norm) {
  static const auto op = find_operator("sceneops::_knn_backward", _knn_backward);
  return op.call(grad, query, points, idx, norm);
}

}  // namespace sceneops
