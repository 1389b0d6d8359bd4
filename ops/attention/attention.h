// Multi-scale deformable attention, as in Deformable DETR.

#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <optional>
#include <tuple>

#include "../common/export.h"

namespace sceneops {

// Samples a (B, S, M, D) `value` bilinearly, and returns the (B, Q, M * D) weighted sums.
//
// `shapes` (L, 2) holds each level's height and width, and `starts` (L,) is only checked against
// it. `locations` is (B, Q, M, L, P, 2), x and y from 0 to 1, and `weights` (B, Q, M, L, P). With
// `points`, each level's own P, one axis stands for L and P. `discrete` reads a single pixel. On
// CUDA it waits for the device the first time that it sees a tensor of shapes there.
SCENEOPS_API at::Tensor deformable_attention(const at::Tensor& value, const at::Tensor& shapes,
                                             const at::Tensor& locations, const at::Tensor& weights,
                                             at::OptionalIntArrayRef points = std::nullopt,
                                             const std::optional<at::Tensor>& starts = std::nullopt,
                                             bool discrete = false);

// The same, where `sizes` can list the heights and widths in place of `shapes`. That never waits.
SCENEOPS_API at::Tensor _deformable_attention(const at::Tensor& value, const at::Tensor& locations,
                                              const at::Tensor& weights,
                                              at::OptionalSymIntArrayRef sizes,
                                              const std::optional<at::Tensor>& shapes,
                                              const std::optional<at::Tensor>& starts,
                                              at::OptionalIntArrayRef points, bool discrete);

// The gradients of the value, the locations and the weights. `output_mask` asks for the first, and
// for the other two. One that is not asked for has no elements.
SCENEOPS_API std::tuple<at::Tensor, at::Tensor, at::Tensor> _deformable_attention_backward(
    const at::Tensor& grad, const at::Tensor& value, const at::Tensor& locations,
    const at::Tensor& weights, at::OptionalSymIntArrayRef sizes,
    const std::optional<at::Tensor>& shapes, at::OptionalIntArrayRef points, bool discrete,
    std::array<bool, 2> output_mask);

}  // namespace sceneops
