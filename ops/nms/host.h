// What the operators' host files share, with each other and with registration/.

#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string_view>

#include "ops/common/torch/checks.h"
#include "ops/nms/kernels.h"

namespace sceneops::nms_ops {

inline void check_boxes(const ArgumentChecker& check, std::string_view name,
                        const at::Tensor& boxes, bool is_rotated) {
  check.require(boxes.dim() == 2 && are_equal(boxes.sym_size(1), is_rotated ? 5 : 4), name,
                boxes.sym_sizes(), "have shape ",
                is_rotated ? "(N, 5): cx, cy, w, h, radians" : "(N, 4): x1, y1, x2, y2");
  check.floating(name, boxes);
  check.require(is_at_most(boxes.sym_size(0), kMaxCandidates), name, boxes.sym_sizes(),
                "have at most ", kMaxCandidates, " rows");
}

// For nms, batched_nms and nms_rotated, as `name` says. Their fake kernels in Python call it too.
void check_nms(std::string_view name, const at::Tensor& boxes, const at::Tensor& scores,
               const std::optional<at::Tensor>& idxs);

// Stands in for torchvision's operator in converted models: its angles are degrees, anticlockwise.
at::Tensor box_iou_degrees(const at::Tensor& boxes1, const at::Tensor& boxes2);

}  // namespace sceneops::nms_ops
