// warp and its backward operator. A second derivative raises.

#include <ATen/Context.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/searchsorted.h>

#include <cmath>
#include <type_traits>

#include "ops/common/torch/autograd.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/operator.h"
#include "ops/common/torch/tensors.h"
#include "ops/correlation/checks.h"
#include "ops/correlation/correlation.h"
#include "ops/correlation/kernels.h"

namespace sceneops {
namespace correlation_ops {
namespace {

void check_warp(const ArgumentChecker& check, const at::Tensor& input, const at::Tensor& flow,
                double flow_scale, double mask_threshold) {
  check_features(check, "input", input);
  check.shape("flow", flow, {input.sym_size(0), 2, input.sym_size(2), input.sym_size(3)},
              "(N, 2, H, W) for this input");
  check.same_device("flow", flow, "input", input);
  const at::ScalarType type = input.scalar_type();
  const bool half = c10::isReducedFloatingType(type);
  check.require_dtype(flow.scalar_type() == type || (half && flow.scalar_type() == at::kFloat),
                      "flow", flow, "have the dtype of input, ", ArgumentChecker::dtype_name(type),
                      half ? ", or float32" : "");
  check.require(std::isfinite(flow_scale), "flow_scale", flow_scale, "be finite");
  check.require(!std::isnan(mask_threshold), "mask_threshold", mask_threshold, "be a number");
}

// The CPU kernels need features of the opmath type, dense in the input's memory format.
at::Tensor warp_operand(const at::Tensor& tensor, const at::Tensor& input) {
  if (!input.is_cpu()) return tensor;
  return contiguous_as(tensor, opmath_type(input), input.suggest_memory_format());
}

WarpParams warp_params(const at::Tensor& input, const at::Tensor& flow, const at::Tensor& values,
                       const WarpOptions& options) {
  return {dtype_of(values),   dtype_of(flow),    sizes_of(input),    options,
          accessor_of(input), accessor_of(flow), accessor_of(values)};
}

at::Tensor warp_kernel(const at::Tensor& input, const at::Tensor& flow, double flow_scale,
                       double mask_threshold) {
  check_warp(ArgumentChecker("warp"), input, flow, flow_scale, mask_threshold);
  at::Tensor output = empty_in_format_of(input);
  if (input.is_meta() || input.numel() == 0) return output;

  const at::Tensor features = warp_operand(input, input);
  const at::Tensor offsets = flow.is_cpu() ? to_opmath(flow) : flow;
  const OutputBuffer result(output, kernel_type(input), input.suggest_memory_format());
  const auto params = warp_params(features, offsets, result.tensor(), {flow_scale, mask_threshold});
  on_device(input.device(), [&](auto device) { warp_forward(device, params); });
  result.copy_back();
  return output;
}

// Sorts the pixels by the cell that they sample, so that each input pixel can gather its own terms
// in a fixed order.
void gather_input_gradient(const auto& gpu, WarpParams params, const at::Tensor& grad_input) {
  params.grad_input = accessor_of(grad_input);
  params.grad_flow = {};
  const at::Tensor cells = allocate({params.pixels()}, at::kLong, grad_input);
  warp_cells(gpu, params, address<int64_t>(cells));
  const auto [sorted_cells, sorted_pixels] = cells.sort(/*stable=*/true, 0, false);
  const at::Tensor starts =
      at::searchsorted(sorted_cells, at::arange(params.cells() + 1, cells.options()));
  warp_gather(gpu, params, address<int64_t>(sorted_pixels), address<int64_t>(starts));
}

GradientPair warp_backward_kernel(const at::Tensor& grad, const at::Tensor& input,
                                  const at::Tensor& flow, double flow_scale, double mask_threshold,
                                  GradientMask output_mask) {
  const ArgumentChecker check("_warp_backward");
  check_warp(check, input, flow, flow_scale, mask_threshold);
  check_like_output(check, "grad", grad, input.sym_sizes(), input);
  return make_gradients(input, flow, output_mask, [&](const InputGradients& gradients) {
    const bool gathers =
        output_mask[0] && input.is_cuda() && at::globalContext().deterministicAlgorithms();
    const bool scatters = output_mask[0] && !gathers;
    const at::Tensor features = output_mask[1] ? warp_operand(input, input) : input;
    const at::Tensor offsets = flow.is_cpu() ? to_opmath(flow) : flow;
    const at::Tensor values = warp_operand(grad, input);
    const OutputBuffer grad_flow(gradients[1], kernel_type(flow), flow.suggest_memory_format());
    WarpParams params = warp_params(features, offsets, values, {flow_scale, mask_threshold});
    params.grad_flow = accessor_of(grad_flow.tensor());
    on_device(input.device(), [&]<class Device>(Device device) {
      if constexpr (std::is_same_v<Device, Gpu>) {
        if (gathers) gather_input_gradient(device, params, gradients[0]);
        if (scatters && suits_warp_lists(params)) {
          params.grad_input = accessor_of(gradients[0]);
          return warp_backward_by_lists(device, params);
        }
      }
      const OutputBuffer grad_input(scatters ? gradients[0] : at::Tensor(), opmath_type(input),
                                    input.suggest_memory_format());
      if (scatters) params.grad_input = accessor_of(grad_input.tensor().zero_());
      if (scatters || output_mask[1]) warp_backward(device, params);
      grad_input.copy_back();
    });
    grad_flow.copy_back();
  });
}

struct WarpDerivative {
  static void setup_context(Context* ctx, const at::Tensor& /*output*/, const at::Tensor& input,
                            const at::Tensor& flow, double flow_scale, double mask_threshold) {
    ctx->save_for_backward({input, flow});
    save_options(ctx, flow_scale, mask_threshold);
  }

  static Gradients backward(Context* ctx, const Gradients& grads) {
    const Gradients saved = ctx->get_saved_variables();
    const auto [scale, threshold] = saved_options<double, double>(ctx);
    const GradientMask mask{ctx->needs_input_grad(0), ctx->needs_input_grad(1)};
    return wanted_of(_warp_backward(grads[0], saved[0], saved[1], scale, threshold, mask), mask);
  }
};

}  // namespace
}  // namespace correlation_ops

at::Tensor warp(const at::Tensor& input, const at::Tensor& flow, double flow_scale,
                double mask_threshold) {
  return call<warp>(input, flow, flow_scale, mask_threshold);
}

template <>
Implementation<warp> implementation() {
  return {.kernel = correlation_ops::warp_kernel,
          .autograd = differentiate<warp, correlation_ops::WarpDerivative>};
}

GradientPair _warp_backward(const at::Tensor& grad, const at::Tensor& input, const at::Tensor& flow,
                            double flow_scale, double mask_threshold, GradientMask output_mask) {
  return call<_warp_backward>(grad, input, flow, flow_scale, mask_threshold, output_mask);
}

template <>
Implementation<_warp_backward> implementation() {
  return {.kernel = correlation_ops::warp_backward_kernel,
          .autograd = differentiate<_warp_backward, NoSecondDerivative<warp>>};
}

}  // namespace sceneops
