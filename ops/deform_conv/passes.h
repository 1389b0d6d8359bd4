// The two passes of a deformable convolution, for checked arguments of which none is empty.

#pragma once

#include <ATen/core/Tensor.h>

#include "ops/deform_conv/checks.h"

namespace sceneops::deform_conv_ops {

// Results are contiguous, and every element is written.

void run_forward(const Arguments& arguments, const at::Tensor& bias, const at::Tensor& output);

// Those that are not wanted are undefined.
struct InputGradients {
  at::Tensor input;
  at::Tensor weight;
  at::Tensor offset;
  at::Tensor mask;
};

void run_backward(const Arguments& arguments, const at::Tensor& grad, const InputGradients& grads);

}  // namespace sceneops::deform_conv_ops
