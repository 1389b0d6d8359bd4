// RAFT's correlation lookup: the scores of each pixel of one map against a window of another, at
// several scales. Nothing here synchronises.
//
// Level 0 is the second map, and each further level averages 2x2 pixels of the one before. With
// `stereo`, a pixel is scored only against its own row, and levels average pairs along the width.
// A pyramid holds its levels one after another along an axis of S places, each level row by row.
// Zeros bring S to a multiple of 16.

#pragma once

#include <ATen/core/Tensor.h>

#include "../common/export.h"

namespace sceneops {

// The (B, H, W, S) dot products, over sqrt(C), of the pixels of (B, C, H, W) `first` with those of
// the levels of (B, C, H2, W2) `second`.
SCENEOPS_API at::Tensor correlation_pyramid(const at::Tensor& first, const at::Tensor& second,
                                            int64_t levels = 4, bool stereo = false);

// Reads a correlation_pyramid() bilinearly around the (B, 2, H, W) `coords`, x and then y. `size`
// is {H2, W2}, or {W2} for stereo. With n = 2 * radius + 1, the result is (B, levels * n * n, H,
// W), or (B, levels * n, H, W) for stereo. In a window, the x offset is the slower index.
SCENEOPS_API at::Tensor pyramid_lookup(const at::Tensor& pyramid, const at::Tensor& coords,
                                       c10::SymIntArrayRef size, int64_t levels = 4,
                                       int64_t radius = 4);

// The levels of (B, C, H2, W2) `second`, as (B, S, C), or (B, H2, S, C) for stereo.
SCENEOPS_API at::Tensor feature_pyramid(const at::Tensor& second, int64_t levels = 4,
                                        bool stereo = false);

// As pyramid_lookup(), but computes just the scores that it needs, from `first` and a
// feature_pyramid(). A channels-last `first` spares a copy.
SCENEOPS_API at::Tensor feature_lookup(const at::Tensor& first, const at::Tensor& features,
                                       const at::Tensor& coords, c10::SymIntArrayRef size,
                                       int64_t levels = 4, int64_t radius = 4);

}  // namespace sceneops
