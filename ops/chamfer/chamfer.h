// Exact nearest neighbours between batches of point clouds, in any dimension.
//
// A distance is the sum of squared differences for `norm` 2, and of absolute ones for 1. Neighbours
// go by distance and then by index, with NaN last. Where there is none, or past a cloud's length,
// the distance is -0.0, which no real one is, and the index -1. Every device gives the same bits.

#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <tuple>
#include <utility>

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

// The (B, N, k) squared distances and indices of the first k points, in index order, that lie
// nearer to each query than `radius`. Those nearer than `min_radius` count only at distance zero.
SCENEOPS_API TensorPair ball_query(const at::Tensor& query, const at::Tensor& points, double radius,
                                   c10::SymInt k,
                                   const std::optional<at::Tensor>& query_lengths = std::nullopt,
                                   const std::optional<at::Tensor>& point_lengths = std::nullopt,
                                   double min_radius = 0);

// The operators of NeighborIndex. `bits` holds the points as integers, and `tree` their BVH.
SCENEOPS_API TensorPair _neighbor_index(const at::Tensor& points,
                                        const std::optional<at::Tensor>& lengths);
SCENEOPS_API TensorPair _indexed_knn(const at::Tensor& query, const at::Tensor& bits,
                                     const at::Tensor& tree, c10::SymInt k,
                                     const std::optional<at::Tensor>& query_lengths, int64_t norm);
SCENEOPS_API TensorPair _indexed_ball_query(const at::Tensor& query, const at::Tensor& bits,
                                            const at::Tensor& tree, double radius, c10::SymInt k,
                                            const std::optional<at::Tensor>& query_lengths,
                                            double min_radius);

// A copy of some clouds with their search structure, for many searches in them. Both tensors may be
// saved, and moved to another device.
struct NeighborIndex {
  // (B, N, D) clouds, which take (B, M, D) queries; or one of (N, D), which takes (..., D). D is at
  // most 3.
  explicit NeighborIndex(const at::Tensor& points,
                         const std::optional<at::Tensor>& lengths = std::nullopt) {
    std::tie(bits, tree) = _neighbor_index(points, lengths);
  }

  // For assigning the two tensors of a saved index.
  NeighborIndex() = default;

  // These give what the functions of their names do. Only `query` gets a gradient.

  TensorPair knn(const at::Tensor& query, c10::SymInt k,
                 const std::optional<at::Tensor>& query_lengths = std::nullopt,
                 int64_t norm = 2) const {
    return _indexed_knn(query, bits, tree, std::move(k), query_lengths, norm);
  }

  TensorPair ball_query(const at::Tensor& query, double radius, c10::SymInt k,
                        const std::optional<at::Tensor>& query_lengths = std::nullopt,
                        double min_radius = 0) const {
    return _indexed_ball_query(query, bits, tree, radius, std::move(k), query_lengths, min_radius);
  }

  at::Tensor bits;
  at::Tensor tree;
};

// The gradients of `query` and `points`, given that of the distances. They are float32 for half
// types.
SCENEOPS_API TensorPair _knn_backward(const at::Tensor& grad, const at::Tensor& query,
                                      const at::Tensor& points, const at::Tensor& idx,
                                      int64_t norm);

}  // namespace sceneops
