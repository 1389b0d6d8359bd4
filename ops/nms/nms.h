// Greedy and soft non-maximum suppression, and the geometry of rotated and 3-D boxes.
//
// Boxes are visited by falling score (NaN first, ties by rising index), and one is kept unless its
// IoU with an earlier kept box is above the threshold. The arithmetic is that of torchvision on the
// CPU, so every device gives the same indices. Half types are widened to float32 first.

#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string_view>
#include <tuple>

#include "../common/export.h"

namespace sceneops {

// The kept indices, in visiting order, of (N, 4) boxes given as x1, y1, x2, y2. Waits for the
// device.
SCENEOPS_API at::Tensor nms(const at::Tensor& boxes, const at::Tensor& scores,
                            double iou_threshold);

// The same, but only boxes with equal `idxs` suppress each other.
SCENEOPS_API at::Tensor batched_nms(const at::Tensor& boxes, const at::Tensor& scores,
                                    const at::Tensor& idxs, double iou_threshold);

// The same for (N, 5) boxes given as cx, cy, w, h, radians.
SCENEOPS_API at::Tensor nms_rotated(const at::Tensor& boxes, const at::Tensor& scores,
                                    double iou_threshold,
                                    const std::optional<at::Tensor>& idxs = std::nullopt);

// boxes (B, max_output, 4 or 5); scores, labels and indices (B, max_output); count (B,).
using Detections = std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor, at::Tensor>;

// The best `max_output` detections of each image, from boxes (B, N, 4) or (B, N, C, 4) and scores
// (B, N, C). Each (box, class) pair above `score_threshold` is a candidate. Spare boxes and scores
// are 0, spare labels and indices -1. Never waits, so a CUDA graph can capture it.
SCENEOPS_API Detections nms_padded(const at::Tensor& boxes, const at::Tensor& scores,
                                   double iou_threshold, c10::SymInt max_output,
                                   std::optional<double> score_threshold = std::nullopt,
                                   bool class_agnostic = false);

// The same for rotated boxes, (B, N, 5) or (B, N, C, 5).
SCENEOPS_API Detections nms_rotated_padded(const at::Tensor& boxes, const at::Tensor& scores,
                                           double iou_threshold, c10::SymInt max_output,
                                           std::optional<double> score_threshold = std::nullopt,
                                           bool class_agnostic = false);

// Soft-NMS, with mmcv's arithmetic: picks the best box, multiplies the other scores by a weight
// that falls with their IoU, drops those below `min_score`, and repeats. `method` is "linear",
// "gaussian" or "naive". Returns the picks' (K,) final scores and indices. Not differentiable.
// Waits for the device.
SCENEOPS_API std::tuple<at::Tensor, at::Tensor> soft_nms(
    const at::Tensor& boxes, const at::Tensor& scores, double iou_threshold = 0.3,
    double sigma = 0.5, double min_score = 1e-3, std::string_view method = "linear",
    int64_t offset = 0, const std::optional<at::Tensor>& idxs = std::nullopt);

// The same with the candidates and results of nms_padded. Not differentiable. Never waits.
SCENEOPS_API Detections soft_nms_padded(const at::Tensor& boxes, const at::Tensor& scores,
                                        double iou_threshold, c10::SymInt max_output,
                                        std::optional<double> score_threshold = std::nullopt,
                                        bool class_agnostic = false, double sigma = 0.5,
                                        double min_score = 1e-3, std::string_view method = "linear",
                                        int64_t offset = 0);

// The (N, M) IoUs of two sets of rotated boxes, or if `aligned` the (N,) of equal rows. Not
// differentiable.
SCENEOPS_API at::Tensor box_iou_rotated(const at::Tensor& boxes1, const at::Tensor& boxes2,
                                        bool aligned = false);

// The same for the areas of their intersections, which have a first derivative.
SCENEOPS_API at::Tensor box_intersection_rotated(const at::Tensor& boxes1, const at::Tensor& boxes2,
                                                 bool aligned = false);
SCENEOPS_API std::tuple<at::Tensor, at::Tensor> _box_intersection_backward(const at::Tensor& grad,
                                                                           const at::Tensor& boxes1,
                                                                           const at::Tensor& boxes2,
                                                                           bool aligned);

// A 3-D box is a row of 7: its centre x, y, z, its sizes dx, dy, dz, and its heading in radians
// from x towards y.

// As box_iou_rotated, for the volumes of (N, 7) boxes, and for their areas from above.
SCENEOPS_API at::Tensor box_iou_3d(const at::Tensor& boxes1, const at::Tensor& boxes2,
                                   bool aligned = false);
SCENEOPS_API at::Tensor box_iou_bev(const at::Tensor& boxes1, const at::Tensor& boxes2,
                                    bool aligned = false);

// The (...) IoUs of equal rows of (..., 5) or (..., 7) boxes, with a first derivative.
SCENEOPS_API at::Tensor diff_iou_rotated(const at::Tensor& boxes1, const at::Tensor& boxes2);

// nms_rotated of (N, 7) boxes from above.
SCENEOPS_API at::Tensor nms_3d(const at::Tensor& boxes, const at::Tensor& scores,
                               double iou_threshold,
                               const std::optional<at::Tensor>& idxs = std::nullopt);

// For each of (B, N, C) points, which start with x, y, z, the first of the (B, T, 7) boxes that
// holds it, or -1. Both may lack the batch axis.
SCENEOPS_API at::Tensor points_in_boxes(const at::Tensor& points, const at::Tensor& boxes);

// The (B, N, T) bools that say whether each box holds each point.
SCENEOPS_API at::Tensor points_in_boxes_mask(const at::Tensor& points, const at::Tensor& boxes);

}  // namespace sceneops
