#include "ops/correlation/checks.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <cmath>
#include <string_view>

#include "ops/common/torch/checks.h"

namespace sceneops::correlation_ops {
namespace {

void check_maps(const ArgumentChecker& check, std::string_view name, const at::Tensor& maps) {
  check.require(maps.dim() == 4, name, maps.sym_sizes(), "have 4 dimensions (N, C, H, W)");
  check.floating(name, maps);
  for (const c10::SymInt& size : maps.sym_sizes()) {
    check.require(is_at_most(size, kMaxExtent), name, maps.sym_sizes(), "have sizes of at most ",
                  kMaxExtent);
  }
}

void check_input_pair(const ArgumentChecker& check, const at::Tensor& input1,
                      const at::Tensor& input2) {
  check_maps(check, "input1", input1);
  check.shape("input2", input2, input1.sym_sizes(), "input1");
  check.same_dtype_and_device("input2", input2, "input1", input1);
}

void check_pair(const ArgumentChecker& check, std::string_view name, at::IntArrayRef option) {
  check.require(option.size() == 1 || option.size() == 2, name, option,
                "be one int or a (height, width) pair");
  const auto [low, high] = std::minmax(option.front(), option.back());
  check.require(low >= -kMaxExtent && high <= kMaxExtent, name, option, "be at most ", kMaxExtent,
                " in magnitude");
}

void check_positive_pair(const ArgumentChecker& check, std::string_view name,
                         at::IntArrayRef option) {
  check_pair(check, name, option);
  check.require(option.front() > 0 && option.back() > 0, name, option, "be positive");
}

void check_not_nan(const ArgumentChecker& check, std::string_view name, double value) {
  check.require(!std::isnan(value), name, value, "be a number");
}

void check_finite(const ArgumentChecker& check, std::string_view name, double value) {
  check.require(std::isfinite(value), name, value, "be finite");
}

c10::SymDimVector correlation_shape(const ArgumentChecker& check, const at::Tensor& input1,
                                    const at::Tensor& input2, const CorrelationOptions& options) {
  check_input_pair(check, input1, input2);
  check_positive_pair(check, "kernel_size", options.kernel_size);
  check_positive_pair(check, "patch_size", options.patch_size);
  check_positive_pair(check, "stride", options.stride);
  check_pair(check, "padding", options.padding);
  check_positive_pair(check, "dilation", options.dilation);
  check_positive_pair(check, "dilation_patch", options.dilation_patch);

  c10::SymDimVector shape{input1.sym_size(0), options.patch_size.front(),
                          options.patch_size.back()};
  for (const int axis : {kRowAxis, kColumnAxis}) {
    const int64_t reach =
        (along(options.patch_size, axis) - 1) * along(options.dilation_patch, axis);
    check.require(reach <= kMaxExtent, "patch_size with dilation_patch", reach, "span at most ",
                  kMaxExtent, " pixels");
    const int64_t span = window_span(options, axis);
    check.require(span <= kMaxExtent, "kernel_size with dilation", span, "span at most ",
                  kMaxExtent, " pixels");
    const c10::SymInt size = input1.sym_size(2 + axis);
    const c10::SymInt padded = size + 2 * along(options.padding, axis);
    const auto holds_unless_empty = [&](const c10::SymBool& condition) {
      return condition.sym_or(size.sym_eq(0)).expect_true(__FILE__, __LINE__);
    };
    check.require(holds_unless_empty(padded.sym_gt(0)), "padding", options.padding,
                  "leave some of the ", axis == kRowAxis ? "height" : "width", ", ", size);
    check.require(holds_unless_empty(padded.sym_ge(span)), "kernel_size with dilation", span,
                  "span at most the ", axis == kRowAxis ? "height" : "width", " with padding, ",
                  padded);
    shape.push_back(window_count(size, options, axis));
  }
  check.result_fits("patch_size and padding",
                    c10::ArrayRef<at::IntArrayRef>({options.patch_size, options.padding}), shape,
                    input1.element_size(), input1.device());
  return shape;
}

c10::SymDimVector cost_volume_shape(const ArgumentChecker& check, const at::Tensor& input1,
                                    const at::Tensor& input2, const CostVolumeOptions& options) {
  check_input_pair(check, input1, input2);
  check.require(options.radius >= 0, "radius", options.radius, "not be negative");
  check.require(options.step > 0, "step", options.step, "be positive");
  check.require(options.step <= kMaxExtent, "step", options.step, "be at most ", kMaxExtent);
  check.require(options.radius <= kMaxExtent / 2 / options.step, "radius", options.radius,
                "be at most ", kMaxExtent / 2 / options.step, " with this step");
  check_finite(check, "negative_slope", options.negative_slope);
  const int64_t side = 2 * options.radius + 1;
  c10::SymDimVector shape{input1.sym_size(0), side * side, input1.sym_size(2), input1.sym_size(3)};
  check.result_fits("radius", options.radius, shape, input1.element_size(), input1.device());
  return shape;
}

void check_warp_inputs(const ArgumentChecker& check, const at::Tensor& input,
                       const at::Tensor& flow, double flow_scale, double mask_threshold) {
  check_maps(check, "input", input);
  check.shape("flow", flow, {input.sym_size(0), 2, input.sym_size(2), input.sym_size(3)},
              "(N, 2, H, W) for this input");
  check.same_device("flow", flow, "input", input);
  const bool is_half = c10::isReducedFloatingType(input.scalar_type());
  check.require_dtype(
      flow.scalar_type() == input.scalar_type() || (is_half && flow.scalar_type() == at::kFloat),
      "flow", flow, "have the dtype of input, ", ArgumentChecker::dtype_name(input.scalar_type()),
      is_half ? ", or float32" : "");
  check_finite(check, "flow_scale", flow_scale);
  check_not_nan(check, "mask_threshold", mask_threshold);
}

void check_like_output(const ArgumentChecker& check, std::string_view name,
                       const at::Tensor& tensor, c10::SymIntArrayRef output_shape,
                       const at::Tensor& input) {
  check.shape(name, tensor, output_shape, "the forward result");
  check.same_dtype_and_device(name, tensor, "the forward result", input);
}

at::MemoryFormat format_of(const at::Tensor& tensor) {
  if (std::ranges::all_of(tensor.sym_sizes(), &c10::SymInt::has_hint))
    return tensor.suggest_memory_format();
  // torch's rule compares sizes, which it cannot do with those that depend on data.
  const bool is_channels_last = TORCH_GUARD_OR_FALSE(tensor.sym_stride(1).sym_eq(1)) &&
                                TORCH_GUARD_OR_FALSE(tensor.sym_stride(3).sym_gt(1));
  return is_channels_last ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::Contiguous;
}

at::Tensor empty_in_format_of(const at::Tensor& tensor) {
  return at::empty_symint(tensor.sym_sizes(), tensor.options(), format_of(tensor));
}

Gradients empty_gradients(const at::Tensor& first, const at::Tensor& second, GradientMask mask) {
  return {mask[0] ? empty_in_format_of(first) : at::Tensor(),
          mask[1] ? empty_in_format_of(second) : at::Tensor()};
}

}  // namespace

at::Tensor check_correlation(const at::Tensor& input1, const at::Tensor& input2,
                             const CorrelationOptions& options) {
  const ArgumentChecker check("correlation");
  return at::empty_symint(correlation_shape(check, input1, input2, options), input1.options());
}

Gradients check_correlation_backward(const at::Tensor& grad, const at::Tensor& input1,
                                     const at::Tensor& input2, const CorrelationOptions& options,
                                     GradientMask output_mask) {
  const ArgumentChecker check("_correlation_backward");
  check_like_output(check, "grad", grad, correlation_shape(check, input1, input2, options), input1);
  return empty_gradients(input1, input2, output_mask);
}

at::Tensor check_cost_volume(const at::Tensor& input1, const at::Tensor& input2,
                             const CostVolumeOptions& options) {
  const ArgumentChecker check("cost_volume");
  return at::empty_symint(cost_volume_shape(check, input1, input2, options), input1.options());
}

Gradients check_cost_volume_backward(const at::Tensor& grad, const at::Tensor& input1,
                                     const at::Tensor& input2,
                                     const std::optional<at::Tensor>& output,
                                     const CostVolumeOptions& options, GradientMask output_mask) {
  const ArgumentChecker check("_cost_volume_backward");
  const c10::SymDimVector shape = cost_volume_shape(check, input1, input2, options);
  check_like_output(check, "grad", grad, shape, input1);
  if (output.has_value() && output->defined()) {
    check_like_output(check, "output", *output, shape, input1);
  } else {
    check.require(options.negative_slope == 1, "output", "None",
                  "be given unless negative_slope is 1");
  }
  return empty_gradients(input1, input2, output_mask);
}

at::Tensor check_warp(const at::Tensor& input, const at::Tensor& flow, double flow_scale,
                      double mask_threshold) {
  check_warp_inputs(ArgumentChecker("warp"), input, flow, flow_scale, mask_threshold);
  return empty_in_format_of(input);
}

Gradients check_warp_backward(const at::Tensor& grad, const at::Tensor& input,
                              const at::Tensor& flow, double flow_scale, double mask_threshold,
                              GradientMask output_mask) {
  const ArgumentChecker check("_warp_backward");
  check_warp_inputs(check, input, flow, flow_scale, mask_threshold);
  check_like_output(check, "grad", grad, input.sym_sizes(), input);
  return empty_gradients(input, flow, output_mask);
}

}  // namespace sceneops::correlation_ops
