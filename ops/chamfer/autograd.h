// The operators with their derivatives attached, which can be taken any number of times. The
// neighbours count as fixed.

#pragma once

#include "ops/chamfer/chamfer.h"

namespace sceneops::chamfer_ops::autograd {

ChamferResult chamfer(const at::Tensor& x, const at::Tensor& y,
                      const std::optional<at::Tensor>& x_lengths,
                      const std::optional<at::Tensor>& y_lengths, int64_t norm);
TensorPair knn(const at::Tensor& query, const at::Tensor& points, c10::SymInt k,
               const std::optional<at::Tensor>& query_lengths,
               const std::optional<at::Tensor>& point_lengths, int64_t norm);
TensorPair knn_backward(const at::Tensor& grad, const at::Tensor& query, const at::Tensor& points,
                        const at::Tensor& idx, int64_t norm);

}  // namespace sceneops::chamfer_ops::autograd
