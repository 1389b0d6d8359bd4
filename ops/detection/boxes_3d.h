// The steps around NMS in a LiDAR detector with anchors. They are private, as those of operators.h
// are. Neither waits for the device or has a derivative.

#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <tuple>

namespace sceneops::detection_ops {

// boxes (B, K, 7), their footprints (B, K, 5) for rotated NMS, and scores (B, K, C), in float32 at
// least. A box is x, y, z of its bottom face's centre, dx, dy, dz and yaw.
using Boxes3d = std::tuple<at::Tensor, at::Tensor, at::Tensor>;

// Decodes the anchors that topk_map picked, as mmdetection3d's Anchor3DHead does.
//
// For each of a pixel's A anchors, the maps have C class logits, 7 deltas and 2 direction logits.
// `bias` has an element for each channel of the three, in that order. `anchors` has z, dx, dy, dz
// and yaw for each, and they stand at the pixels' centres, which divide `point_range` evenly. A yaw
// is wrapped into the half turn from `direction_offset` on, and the second direction adds pi.
//
// A pick that is no anchor gives a box of zeros, and scores of -inf, which pass no threshold.
Boxes3d decode_boxes_3d(const at::Tensor& class_map, const at::Tensor& box_map,
                        const at::Tensor& direction_map, const std::optional<at::Tensor>& bias,
                        const at::Tensor& picks, at::ArrayRef<double> anchors,
                        at::ArrayRef<double> point_range, double direction_offset);

// boxes (B, M, D), scores and labels (B, M), and count (B,). Spare rows hold 0, and the label -1.
using ListedBoxes = std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor>;

// Takes the rows that a padded NMS kept of (B, K, D) boxes, in mmdetection3d's order: by class and
// then by score, but by score alone if there are more than M = `max_detections`. NMS must be asked
// for more than M rows to show that.
ListedBoxes list_by_class(const at::Tensor& boxes, const at::Tensor& scores,
                          const at::Tensor& labels, const at::Tensor& indices,
                          const at::Tensor& count, c10::SymInt max_detections);

}  // namespace sceneops::detection_ops
