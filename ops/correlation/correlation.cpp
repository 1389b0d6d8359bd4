// The public functions go through the dispatcher, so C++ callers get autograd, autocast and
// tracing.

#include "ops/correlation/correlation.h"

#include "ops/common/find_operator.h"

namespace sceneops {

at::Tensor correlation(const at::Tensor& input1, const at::Tensor& input2,
                       at::IntArrayRef kernel_size, at::IntArrayRef patch_size,
                       at::IntArrayRef stride, at::IntArrayRef padding, at::IntArrayRef dilation,
                       at::IntArrayRef dilation_patch) {
  static const auto op = find_operator("sceneops::correlation", correlation);
  return op.call(input1, input2, kernel_size, patch_size, stride, padding, dilation,
                 dilation_patch);
}

at::Tensor cost_volume(const at::Tensor& input1, const at::Tensor& input2, int64_t radius,
                       int64_t step, bool normalize, double negative_slope) {
  static const auto op = find_operator("sceneops::cost_volume", cost_volume);
  return op.call(input1, input2, radius, step, normalize, negative_slope);
}

at::Tensor warp(const at::Tensor& input, const at::Tensor& flow, double flow_scale,
                double mask_threshold) {
  static const auto op = find_operator("sceneops::warp", warp);
  return op.call(input, flow, flow_scale, mask_threshold);
}

GradientPair _correlation_backward(const at::Tensor& grad, const at::Tensor& input1,
                                   const at::Tensor& input2, at::IntArrayRef kernel_size,
                                   at::IntArrayRef patch_size, at::IntArrayRef stride,
                                   at::IntArrayRef padding, at::IntArrayRef dilation,
                                   at::IntArrayRef dilation_patch, GradientMask output_mask) {
  static const auto op = find_operator("sceneops::_correlation_backward", _correlation_backward);
  return op.call(grad, input1, input2, kernel_size, patch_size, stride, padding, dilation,
                 dilation_patch, output_mask);
}

GradientPair _cost_volume_backward(const at::Tensor& grad, const at::Tensor& input1,
                                   const at::Tensor& input2,
                                   const std::optional<at::Tensor>& output, int64_t radius,
                                   int64_t step, bool normalize, double negative_slope,
                                   GradientMask output_mask) {
  static const auto op = find_operator("sceneops::_cost_volume_backward", _cost_volume_backward);
  return op.call(grad, input1, input2, output, radius, step, normalize, negative_slope,
                 output_mask);
}

GradientPair _warp_backward(const at::Tensor& grad, const at::Tensor& input, const at::Tensor& flow,
                            double flow_scale, double mask_threshold, GradientMask output_mask) {
  static const auto op = find_operator("sceneops::_warp_backward", _warp_backward);
  return op.call(grad, input, flow, flow_scale, mask_threshold, output_mask);
}

}  // namespace sceneops
