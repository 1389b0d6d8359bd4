// Farthest-point sampling, and reading the features of chosen points.

#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "../common/export.h"

namespace sceneops {

// (B, count) int64 picks from (B, N, D) clouds. The first is 0, and each further one is the point
// farthest from those before it: the lowest such index, and the same on every device. Index 0
// repeats once the distinct points have run out, and -1 follows past a cloud's length. A point that
// is not finite is never the farthest. Waits for the device only to check the (B,) lengths.
SCENEOPS_API at::Tensor farthest_points(const at::Tensor& points, c10::SymInt count,
                                        const std::optional<at::Tensor>& lengths = std::nullopt);

// The same from (B, N, N) distances, of which row i has those from point i.
SCENEOPS_API at::Tensor _farthest_by_distances(const at::Tensor& distances, c10::SymInt count);

// The (B, C, M) or (B, C, M, K) features of the points that (B, M) or (B, M, K) `idx` names among
// (B, C, N) `features`. An index that names no point, such as -1, gives zeros.
SCENEOPS_API at::Tensor gather_points(const at::Tensor& features, const at::Tensor& idx);

// The (B, C, M) sums over K of those features, times (B, M, K) `weights`.
SCENEOPS_API at::Tensor interpolate_points(const at::Tensor& features, const at::Tensor& idx,
                                           const at::Tensor& weights);

// The transpose of interpolate_points, from (B, C, M) to (B, C, points). Absent weights are ones.
SCENEOPS_API at::Tensor _spread_points(const at::Tensor& values, const at::Tensor& idx,
                                       const std::optional<at::Tensor>& weights,
                                       c10::SymInt points);

}  // namespace sceneops
