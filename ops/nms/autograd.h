// The operators with floating-point results, with their derivatives attached.

#pragma once

#include "ops/nms/nms.h"

namespace sceneops::nms_ops::autograd {

// The kept boxes and scores are differentiable, to any order, as a selection of the given ones.
decltype(sceneops::nms_padded) nms_padded;

}  // namespace sceneops::nms_ops::autograd
