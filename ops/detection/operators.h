// The steps between a dense detection head and NMS. They are private: the bundled models call them
// as torch.ops.sceneops._NAME. None waits for the device, and all results have fixed shapes.

#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

namespace sceneops::detection_ops {

// The (B, k) int64 indices of each image's k best items in a (B, A * group, H, W) map of scores.
//
// A pixel has A items, such as anchors, and item a of pixel (y, x) has the index (y * W + x) * A +
// a. Its score is the greatest of its `group` consecutive channels, such as classes, each with its
// element of the (A * group,) `bias` added in float32 at least. NaN channels are ignored. An item
// with no other channel, or whose score is not above `threshold`, is never chosen. Ties go to the
// lower index. The indices rise, and -1 follows them if there are fewer than k.
//
// The map is read where it lies, so it may be a slice of a convolution's channels.
at::Tensor topk_map(const at::Tensor& scores, int64_t k, int64_t group,
                    const std::optional<at::Tensor>& bias, std::optional<double> threshold);

}  // namespace sceneops::detection_ops
