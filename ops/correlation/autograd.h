// The operators with their derivatives attached. correlation and cost_volume can be differentiated
// any number of times; a second derivative of warp raises.

#pragma once

#include "ops/correlation/correlation.h"

namespace sceneops::correlation_ops::autograd {

decltype(sceneops::correlation) correlation;
decltype(sceneops::_correlation_backward) correlation_backward;
decltype(sceneops::cost_volume) cost_volume;
decltype(sceneops::_cost_volume_backward) cost_volume_backward;
decltype(sceneops::warp) warp;
decltype(sceneops::_warp_backward) warp_backward;

}  // namespace sceneops::correlation_ops::autograd
