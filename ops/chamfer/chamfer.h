// Exact nearest neighbours between batches of point clouds, in any dimension.
//
// A distance is the sum of squared differences for `norm` 2, and of absolute ones for 1. Neighbours
// go by distance and then by index, with NaN last. Where there is none, or past a cloud's length,
// the distance is -0.0, which no real one is, and the index -1. Every device gives the same bits.

#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <tuple>

#include "../common/export.h"

namespace sceneops {

using TensorPair = std::tuple<at::Tensor, at::Tensor>;
// The distances from x, (B, N), and from y, (B, M); then the int64 indices likewise.
using ChamferResult = std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor>;

// Each point's nearest neighbour in the other cloud, for (B, N, D) and (B, M, D) points. Waits for
// the device only to check lengths, which are (B,).
SCENEOPS_API ChamferResult chamfer(const at::Tensor& x, const at::Tensor& y,
                                   const std::optional<at::Tensor>& x_lengths = std::nullopt,
                                   const std::optional<at::Tensor>& y_lengths = std::nullopt,
                                   int64_t norm = 2);

// The (B, N, k) distances and indices of each query's k nearest points, nearest first.
SCENEOPS_API TensorPair knn(const at::Tensor& query, const at::Tensor& points, c10::SymInt k,
                            const std::optional<at::Tensor>& query_lengths = std::nullopt,
                            const std::optional<at::Tensor>& point_lengths = std::nullopt,
                            int64_t norm = 2);

// The gradients of `query` and `points`, given that of the distances. They are float32 for half
// types.
SCENEOPS_API TensorPair _knn_backward(const at::Tensor& grad, const at::Tensor& query,
                                      const at::Tensor& points, const at::Tensor& idx,
                                      int64_t norm);

}  // namespace sceneops
