// cost_volume and its backward operator: the stencil kernels, with the division and the leaky ReLU
// in their epilogue. Both can be differentiated any number of times.

#include <ATen/ops/where.h>

#include <cmath>
#include <optional>
#include <tuple>

#include "ops/common/torch/autograd.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/operator.h"
#include "ops/common/torch/tensors.h"
#include "ops/correlation/checks.h"
#include "ops/correlation/correlation.h"
#include "ops/correlation/product.h"

namespace sceneops {
namespace correlation_ops {
namespace {

// Returns the output's shape.
c10::SymDimVector check_cost_volume(const ArgumentChecker& check, const at::Tensor& input1,
                                    const at::Tensor& input2, int64_t radius, int64_t step,
                                    double negative_slope) {
  check_input_pair(check, input1, input2);
  check.require(radius >= 0, "radius", radius, "not be negative");
  check.require(step > 0, "step", step, "be positive");
  check.require(step <= kMaxExtent, "step", step, "be at most ", kMaxExtent);
  check.require(radius <= kMaxExtent / 2 / step, "radius", radius, "be at most ",
                kMaxExtent / 2 / step, " with this step");
  check.require(std::isfinite(negative_slope), "negative_slope", negative_slope, "be finite");
  const int64_t side = 2 * radius + 1;
  c10::SymDimVector shape{input1.sym_size(0), side * side, input1.sym_size(2), input1.sym_size(3)};
  check.result_fits("radius", radius, shape, input1.element_size(), input1.device());
  return shape;
}

Epilogue epilogue_of(const at::Tensor& input, bool normalize, double negative_slope) {
  return {normalize ? static_cast<double>(input.size(1)) : 1.0, negative_slope};
}

at::Tensor cost_volume_kernel(const at::Tensor& input1, const at::Tensor& input2, int64_t radius,
                              int64_t step, bool normalize, double negative_slope) {
  const ArgumentChecker check("cost_volume");
  at::Tensor output =
      allocate(check_cost_volume(check, input1, input2, radius, step, negative_slope),
               input1.scalar_type(), input1);
  if (input1.is_meta()) return output;
  if (input1.numel() == 0) return output.zero_();
  on_device(input1.device(), [&](auto device) {
    run_stencil(device, stencil_of(input1, 2 * radius + 1, step),
                epilogue_of(input1, normalize, negative_slope), input1, input2, output);
  });
  return output;
}

GradientPair cost_volume_backward_kernel(const at::Tensor& grad, const at::Tensor& input1,
                                         const at::Tensor& input2,
                                         const std::optional<at::Tensor>& output, int64_t radius,
                                         int64_t step, bool normalize, double negative_slope,
                                         GradientMask output_mask) {
  const ArgumentChecker check("_cost_volume_backward");
  const auto shape = check_cost_volume(check, input1, input2, radius, step, negative_slope);
  check_like_output(check, "grad", grad, shape, input1);
  if (output.has_value() && output->defined()) {
    check_like_output(check, "output", *output, shape, input1);
  } else {
    check.require(negative_slope == 1, "output", "None", "be given unless negative_slope is 1");
  }
  return make_gradients(input1, input2, output_mask, [&](const InputGradients& gradients) {
    at::Tensor signs;
    if (negative_slope < 0) {  // Then no output is negative, so the sums are computed again.
      signs = cost_volume_kernel(input1, input2, radius, step, normalize, 1);
    } else if (negative_slope != 1) {
      signs = output->contiguous();
    }
    on_device(input1.device(), [&](auto device) {
      run_stencil_backward(device, stencil_of(input1, 2 * radius + 1, step),
                           epilogue_of(input1, normalize, negative_slope), grad, signs, input1,
                           input2, gradients);
    });
  });
}

struct CostVolumeDerivative {
  static void setup_context(Context* ctx, const at::Tensor& output, const at::Tensor& input1,
                            const at::Tensor& input2, int64_t radius, int64_t step, bool normalize,
                            double negative_slope) {
    // Without an activation the output is not kept, so callers may change it in place.
    ctx->save_for_backward({input1, input2, negative_slope == 1 ? at::Tensor() : output});
    save_options(ctx, radius, step, normalize, negative_slope);
  }

  static Gradients backward(Context* ctx, const Gradients& grads) {
    const Gradients saved = ctx->get_saved_variables();
    const auto output = saved[2].defined() ? std::optional(saved[2]) : std::nullopt;
    const auto [radius, step, normalize, slope] =
        saved_options<int64_t, int64_t, bool, double>(ctx);
    const GradientMask mask{ctx->needs_input_grad(0), ctx->needs_input_grad(1)};
    return wanted_of(_cost_volume_backward(grads[0], saved[0], saved[1], output, radius, step,
                                           normalize, slope, mask),
                     mask);
  }
};

struct CostVolumeSecondDerivative {
  static void setup_context(Context* ctx, const GradientPair& results, const at::Tensor& grad,
                            const at::Tensor& input1, const at::Tensor& input2,
                            const std::optional<at::Tensor>& output, int64_t radius, int64_t step,
                            bool normalize, double negative_slope, GradientMask output_mask) {
    ctx->save_for_backward({grad, input1, input2, output.value_or(at::Tensor())});
    save_options(ctx, radius, step, normalize, negative_slope);
    allow_absent_gradients(ctx, results, output_mask);
  }

  // Between sign changes the leaky ReLU is a constant factor on the plain product.
  static Gradients backward(Context* ctx, const Gradients& grads) {
    // The forward operator serves as a derivative here, and must keep the graph's dtype.
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    const Gradients saved = ctx->get_saved_variables();
    const auto options = saved_options<int64_t, int64_t, bool, double>(ctx);
    const double slope = std::get<double>(options);
    const auto product = [&](const at::Tensor& a, const at::Tensor& b) {
      const auto [radius, step, normalize, _] = options;
      return cost_volume(a, b, radius, step, normalize, 1);
    };
    const auto product_backward = [&](const at::Tensor& grad, const at::Tensor& a,
                                      const at::Tensor& b, GradientMask mask) {
      const auto [radius, step, normalize, _] = options;
      return _cost_volume_backward(grad, a, b, {}, radius, step, normalize, 1, mask);
    };
    at::Tensor is_positive;
    if (slope != 1) {
      const at::NoGradGuard no_grad;
      is_positive = (slope < 0 ? product(saved[1], saved[2]) : saved[3]) > 0;
    }
    const auto times_slope = [&](const at::Tensor& grad) {
      return slope != 1 && grad.defined() ? at::where(is_positive, grad, grad * slope) : grad;
    };
    Gradients gradients = second_derivative(ctx, grads, times_slope(saved[0]), saved[1], saved[2],
                                            product, product_backward);
    gradients[0] = times_slope(gradients[0]);
    return gradients;
  }
};

// Only the output's signs matter, and they have no derivative, so autograd must not follow it.
GradientPair cost_volume_backward_autograd(const at::Tensor& grad, const at::Tensor& input1,
                                           const at::Tensor& input2,
                                           const std::optional<at::Tensor>& output, int64_t radius,
                                           int64_t step, bool normalize, double negative_slope,
                                           GradientMask output_mask) {
  const bool has_output = output.has_value() && output->defined();
  return differentiate<_cost_volume_backward, CostVolumeSecondDerivative>(
      grad, input1, input2, has_output ? std::optional(output->detach()) : std::nullopt, radius,
      step, normalize, negative_slope, output_mask);
}

}  // namespace
}  // namespace correlation_ops

at::Tensor cost_volume(const at::Tensor& input1, const at::Tensor& input2, int64_t radius,
                       int64_t step, bool normalize, double negative_slope) {
  return call<cost_volume>(input1, input2, radius, step, normalize, negative_slope);
}

template <>
Implementation<cost_volume> implementation() {
  return {.kernel = correlation_ops::cost_volume_kernel,
          .autograd = differentiate<cost_volume, correlation_ops::CostVolumeDerivative>};
}

GradientPair _cost_volume_backward(const at::Tensor& grad, const at::Tensor& input1,
                                   const at::Tensor& input2,
                                   const std::optional<at::Tensor>& output, int64_t radius,
                                   int64_t step, bool normalize, double negative_slope,
                                   GradientMask output_mask) {
  return call<_cost_volume_backward>(grad, input1, input2, output, radius, step, normalize,
                                     negative_slope, output_mask);
}

template <>
Implementation<_cost_volume_backward> implementation() {
  return {.kernel = correlation_ops::cost_volume_backward_kernel,
          .autograd = correlation_ops::cost_volume_backward_autograd};
}

}  // namespace sceneops
