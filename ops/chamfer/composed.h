#pragma once

#include "ops/chamfer/chamfer.h"

namespace sceneops::chamfer_ops {

// `_knn_backward` from torch's own operators: slower, but differentiable, and repeatable on
// request.
TensorPair composed_gradients(const at::Tensor& grad, const at::Tensor& query,
                              const at::Tensor& points, const at::Tensor& idx, int64_t norm);

}  // namespace sceneops::chamfer_ops
