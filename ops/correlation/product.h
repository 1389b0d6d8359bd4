// correlation and cost_volume both sum products of two feature tensors. Their host files share the
// launch of the stencil kernels, and the second derivative of such a product.

#pragma once

#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/leaky_relu_backward.h>

#include <algorithm>

#include "ops/common/torch/autograd.h"
#include "ops/common/torch/tensors.h"
#include "ops/correlation/checks.h"
#include "ops/correlation/kernels.h"

namespace sceneops::correlation_ops {

// `counts` and `steps` hold one value for both axes, or one for each.
inline Stencil stencil_of(const at::Tensor& input, at::IntArrayRef counts, at::IntArrayRef steps) {
  // Steps of the image's size or more all leave the image, and a lone shift has no step.
  const auto shifts = [](int64_t size, int64_t count, int64_t step) {
    return Shifts{static_cast<int>(count), static_cast<int>(count == 1 ? 1 : std::min(step, size))};
  };
  return {input.size(0),
          static_cast<int>(input.size(1)),
          static_cast<int>(input.size(2)),
          static_cast<int>(input.size(3)),
          shifts(input.size(2), counts.front(), steps.front()),
          shifts(input.size(3), counts.back(), steps.back())};
}

// A tensor with contiguous images, of 4 or 5 dimensions, as (N, shifts, H, W).
inline Accessor planes_of(const Stencil& stencil, const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  return {address<void>(tensor), tensor.stride(0), stencil.pixels(), stencil.width, 1};
}

// `device` comes from on_device(), and `output` is contiguous.
void run_stencil(const auto& device, const Stencil& stencil, const Epilogue& epilogue,
                 const at::Tensor& input1, const at::Tensor& input2, const at::Tensor& output) {
  if (is_half(dtype_of(input1)) && !has_mma_kernels(device)) {
    const OutputBuffer sums(output, at::kFloat);
    run_stencil(device, stencil, epilogue, to_opmath(input1), to_opmath(input2), sums.tensor());
    return sums.copy_back();
  }
  stencil_forward(device, {dtype_of(input1), stencil, epilogue, accessor_of(input1),
                           accessor_of(input2), planes_of(stencil, output)});
}

// `signs` is contiguous, or undefined if there is no activation.
void run_stencil_backward(const auto& device, const Stencil& stencil, const Epilogue& epilogue,
                          const at::Tensor& grad, const at::Tensor& signs, const at::Tensor& input1,
                          const at::Tensor& input2, const InputGradients& gradients) {
  if (is_half(dtype_of(grad)) && !has_mma_kernels(device)) {
    const OutputBuffer first(gradients[0]);
    const OutputBuffer second(gradients[1]);
    run_stencil_backward(device, stencil, epilogue, contiguous_opmath(grad), to_opmath(signs),
                         gradients[1].defined() ? to_opmath(input1) : input1,
                         gradients[0].defined() ? to_opmath(input2) : input2,
                         {first.tensor(), second.tensor()});
    first.copy_back();
    return second.copy_back();
  }
  if (signs.defined() && grad.is_cuda() && !is_half(dtype_of(grad))) {
    // The FMA kernel reads each gradient several times, so one pass beforehand costs less.
    const at::Tensor weights = at::leaky_relu_backward(grad, signs, epilogue.negative_slope, false);
    return run_stencil_backward(device, stencil, epilogue, weights, {}, input1, input2, gradients);
  }
  // The gradient of a concatenation arrives as a slice of channels, which needs no copy.
  const bool has_contiguous_images = grad.is_contiguous() || grad.select(0, 0).is_contiguous();
  const at::Tensor planes = has_contiguous_images ? grad : grad.contiguous();
  stencil_backward(device, {dtype_of(grad),
                            stencil,
                            epilogue,
                            planes_of(stencil, planes),
                            planes_of(stencil, signs),
                            {accessor_of(input1), accessor_of(input2)},
                            {accessor_of(gradients[0]), accessor_of(gradients[1])}});
}

// For the setup_context of a backward operator: its results may be absent, or go unused.
inline void allow_absent_gradients(Context* ctx, const GradientPair& results, GradientMask mask) {
  ctx->set_materialize_grads(false);
  if (!mask[0]) ctx->mark_non_differentiable({std::get<0>(results)});
  if (!mask[1]) ctx->mark_non_differentiable({std::get<1>(results)});
}

// Differentiates backward(grad, a, b, mask), the backward operator of a forward(a, b) that is
// linear in a and in b. `grads` are the gradients of its two results; returns those of grad, a and
// b. Both operators serve as their own derivatives, so this works to any order.
Gradients second_derivative(Context* ctx, const Gradients& grads, const at::Tensor& grad,
                            const at::Tensor& a, const at::Tensor& b, const auto& forward,
                            const auto& backward) {
  const bool has_a = grads[0].defined();
  const bool has_b = grads[1].defined();
  const GradientMask mask{has_b && ctx->needs_input_grad(1), has_a && ctx->needs_input_grad(2)};
  const Gradients of_inputs =
      wanted_of(backward(grad, has_a ? grads[0] : a, has_b ? grads[1] : b, mask), mask);
  at::Tensor of_grad;
  if (ctx->needs_input_grad(0)) {
    if (has_a) of_grad = forward(grads[0], b);
    if (has_b) of_grad = has_a ? of_grad + forward(a, grads[1]) : forward(a, grads[1]);
  }
  return {of_grad, of_inputs[0], of_inputs[1]};
}

}  // namespace sceneops::correlation_ops
