// The operators with floating-point results, with their derivatives attached.

#pragma once

#include "ops/nms/nms.h"

namespace sceneops::nms_ops::autograd {

// The kept boxes and scores are differentiable, to any order, as a selection of the given ones.
decltype(sceneops::nms_padded) nms_padded;

// Its result is detached.
at::Tensor box_iou_rotated(const at::Tensor& boxes1, const at::Tensor& boxes2, bool aligned);

}  // namespace sceneops::nms_ops::autograd
