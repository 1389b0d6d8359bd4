#pragma once

#include <numbers>

#include "ops/common/torch/checks.h"
#include "ops/nms/nms.h"
#include "ops/nms/problem.h"

namespace sceneops::nms_ops {

// Stands in for torchvision's operator in converted models: its angles are degrees, anticlockwise.
inline at::Tensor box_iou_degrees(const at::Tensor& boxes1, const at::Tensor& boxes2) {
  const auto in_radians = [](const at::Tensor& boxes) {
    if (boxes.dim() != 2 || boxes.sym_size(1) != 5 || !boxes.is_floating_point() ||
        !is_at_most(boxes.sym_size(0), kMaxCandidates)) {
      return boxes;  // For box_iou_rotated to refuse.
    }
    at::Tensor turned = boxes.to(c10::promoteTypes(boxes.scalar_type(), at::kFloat)).clone();
    turned.select(1, 4).mul_(-std::numbers::pi / 180);
    return turned;
  };
  return sceneops::box_iou_rotated(in_radians(boxes1), in_radians(boxes2));
}

}  // namespace sceneops::nms_ops
