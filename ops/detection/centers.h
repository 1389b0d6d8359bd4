// The steps of CenterPoint that follow its heat maps. They are private, as those of operators.h
// are. Neither waits for the device or has a derivative.
//
// Each of T tasks has a heat map with room for A classes. `picks` (B, T, K) are what topk_map gives
// for these maps, so class a of pixel (y, x) is (y * W + x) * A + a.

#pragma once

#include <ATen/core/Tensor.h>

#include "ops/detection/boxes_3d.h"

namespace sceneops::detection_ops {

// The (B, T, K, V) results of each task's branches at its picks alone, in float32 at least.
//
// A branch is a 3x3 convolution of the (B, C, H, W) `features` to D channels, a ReLU, and a second
// 3x3 convolution. Both pad with zeros. Branch n of N gives sizes[n] of the V values, and `classes`
// is A. The weights are (T, N * D, 3, 3, C) and (T, V, 3, 3, D), and the biases (T, N * D) and
// (T, V). The first product has the dtype of the features. A pick that is no pixel gives the bias.
at::Tensor center_branches(const at::Tensor& features, const at::Tensor& picks, int64_t classes,
                           const at::Tensor& first_weight, const at::Tensor& first_bias,
                           const at::Tensor& second_weight, const at::Tensor& second_bias,
                           at::IntArrayRef sizes);

// Decodes the picks as mmdetection3d's CenterHead does, and lists those that each task's NMS keeps,
// by task and then by score, in T * `max_per_task` rows.
//
// `heatmaps` (B, T, A, H, W) has logits, of which task t uses the first task_sizes[t]. Labels count
// through the tasks. A row of `values` (B, T, K, V) has the centre's x and y in cells from its
// cell's low corner, its z, the logarithms of dx, dy and dz, and the yaw's sine and cosine. Further
// values, such as a velocity, follow the yaw in the box. `cells` has the x and y of the first
// cell's low corner, and then a cell's size. A box whose centre is outside `center_range` is
// dropped.
//
// NMS is by rotated IoU, unless `min_radius` has a squared distance between centres for each task.
ListedBoxes detect_centers(const at::Tensor& heatmaps, const at::Tensor& picks,
                           const at::Tensor& values, at::IntArrayRef task_sizes,
                           at::ArrayRef<double> cells, at::ArrayRef<double> center_range,
                           double score_threshold, double nms_threshold,
                           std::optional<at::ArrayRef<double>> min_radius, int64_t max_per_task);

}  // namespace sceneops::detection_ops
