#pragma once

#include "ops/deform_conv/kernels.h"

namespace sceneops::deform_conv_ops {

// Adds the columns' gradient to `grad_input` alone, in an order that repeats.
void scatter_in_order(const Gpu& gpu, const GradientParams& params);

}  // namespace sceneops::deform_conv_ops
