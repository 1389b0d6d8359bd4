// The one place where each operator's arguments are checked and its fixed-shape results allocated.

#pragma once

#include <string_view>

#include "ops/nms/nms.h"

namespace sceneops::nms_ops {

// For nms, batched_nms and nms_rotated, as `name` says.
void check_nms(std::string_view name, const at::Tensor& boxes, const at::Tensor& scores,
               const std::optional<at::Tensor>& idxs);

Detections prepare_nms_padded(const at::Tensor& boxes, const at::Tensor& scores,
                              const c10::SymInt& max_output, std::optional<double> score_threshold);

at::Tensor prepare_box_iou_rotated(const at::Tensor& boxes1, const at::Tensor& boxes2,
                                   bool aligned);

}  // namespace sceneops::nms_ops
