// The decoder's operators on flows: filtering, resizing and propagating them.

#include "ops/common/torch/inference_only.h"
#include "ops/common/torch/launch.h"
#include "ops/correlation/decoder/decoder.h"
#include "ops/correlation/decoder/flow_kernels.h"
#include "ops/correlation/decoder/tensors.h"

namespace sceneops {
namespace correlation_ops {
namespace {

at::Tensor high_pass_kernel(const at::Tensor& flow, at::IntArrayRef windows) {
  const ArgumentChecker check("_high_pass");
  check_flow(check, flow);
  check.between("the number of windows", std::ssize(windows), 1, kMaxWindows);
  for (const int64_t window : windows) {
    check.require(window % 2 == 1 && window / 2 <= kMaxWindowRadius, "windows", windows,
                  "be odd numbers from 1 to ", 2 * kMaxWindowRadius + 1);
  }
  at::Tensor result =
      allocate({flow.sym_size(0), 2 * std::ssize(windows), flow.sym_size(2), flow.sym_size(3)},
               opmath_type(flow), flow);
  if (result.is_meta() || result.numel() == 0) return result;

  const at::Tensor source = to_opmath(flow);
  const at::Tensor means = allocate(result.sym_sizes(), result.scalar_type(), result);
  HighPassParams columns{flow_params(source, means), {}, {}};
  HighPassParams rows{flow_params(means, result), {}, accessor_of(source)};
  for (size_t i = 0; i < windows.size(); ++i) {
    columns.radii[i] = rows.radii[i] = static_cast<int>(windows[i] / 2);
  }
  on_device(flow.device(), [&](auto device) {
    write_flow(device, columns);
    write_flow(device, rows);
  });
  return result;
}

at::Tensor resize_flow_kernel(const at::Tensor& flow, c10::SymIntArrayRef size, double scale,
                              const std::optional<at::Tensor>& valid) {
  const ArgumentChecker check("_resize_flow");
  check_flow(check, flow);
  check.require(is_at_least(flow.sym_size(2), 1) && is_at_least(flow.sym_size(3), 1), "flow",
                flow.sym_sizes(), "have pixels");
  check_size(check, size);
  at::Tensor flags = valid.value_or(at::Tensor());
  if (flags.defined()) {
    check.shape("valid", flags, {flow.sym_size(0)}, "the flow's batch");
    check.dtype("valid", flags, at::kBool);
    check.same_device("valid", flags, "flow", flow);
  }
  at::Tensor result = allocate({flow.sym_size(0), 2, size[0], size[1]}, opmath_type(flow), flow);
  if (result.is_meta() || result.numel() == 0) return result;

  const at::Tensor source = to_opmath(flow);
  if (flags.defined()) flags = flags.contiguous();
  const auto scale_along = [&](int axis) {
    return scale * static_cast<double>(result.size(axis)) / static_cast<double>(flow.size(axis));
  };
  const ResizeFlowParams params{
      flow_params(source, result), {scale_along(3), scale_along(2)}, address<bool>(flags)};
  on_device(flow.device(), [&](auto device) { write_flow(device, params); });
  return result;
}

at::Tensor upsample_flow_kernel(const at::Tensor& flow, const at::Tensor& weight,
                                const at::Tensor& bias) {
  const ArgumentChecker check("_upsample_flow");
  check_flow(check, flow);
  check.shape("weight", weight, {2, 2, 4, 4}, "a 4x4 kernel");
  check.shape("bias", bias, {2, 1, 1}, "one pixel");
  check.same_dtype_and_device("weight", weight, "flow", flow);
  check.same_dtype_and_device("bias", bias, "flow", flow);
  at::Tensor result = allocate({flow.sym_size(0), 2, flow.sym_size(2) * 2, flow.sym_size(3) * 2},
                               opmath_type(flow), flow);
  if (result.is_meta() || result.numel() == 0) return result;

  const at::Tensor source = to_opmath(flow);
  const at::Tensor taps = to_opmath(weight);
  const at::Tensor shifts = contiguous_opmath(bias);
  const UpsampleFlowParams params{flow_params(source, result), accessor_of(taps),
                                  address<void>(shifts)};
  on_device(flow.device(), [&](auto device) { write_flow(device, params); });
  return result;
}

at::Tensor upsample_convex_kernel(const at::Tensor& flow, const at::Tensor& logits) {
  const ArgumentChecker check("_upsample_convex");
  check_flow(check, flow);
  check_like_flow(check, "logits", logits, int64_t{4} * kNeighbours, flow);
  at::Tensor result = allocate({flow.sym_size(0), 2, flow.sym_size(2) * 2, flow.sym_size(3) * 2},
                               opmath_type(flow), flow);
  if (result.is_meta() || result.numel() == 0) return result;

  const at::Tensor source = to_opmath(flow);
  const at::Tensor choices = to_opmath(logits);
  const ConvexParams params{flow_params(source, result), accessor_of(choices)};
  on_device(flow.device(), [&](auto device) { write_flow(device, params); });
  return result;
}

at::Tensor propagate_flow_kernel(const at::Tensor& flow, const at::Tensor& gains, int64_t reach,
                                 double margin, double sharpness) {
  const ArgumentChecker check("_propagate_flow");
  check_flow(check, flow);
  check_like_flow(check, "gains", gains, kNeighbours, flow);
  check.between("reach", reach, 0, kMaxExtent);
  at::Tensor result = allocate(flow.sym_sizes(), opmath_type(flow), flow);
  if (result.is_meta() || result.numel() == 0) return result;

  const at::Tensor source = to_opmath(flow);
  const at::Tensor choices = to_opmath(gains);
  const PropagateParams params{flow_params(source, result), accessor_of(choices), reach, margin,
                               sharpness};
  on_device(flow.device(), [&](auto device) { write_flow(device, params); });
  return result;
}

}  // namespace

at::Tensor high_pass(const at::Tensor& flow, at::IntArrayRef windows) {
  return call<high_pass>(flow, windows);
}

at::Tensor resize_flow(const at::Tensor& flow, c10::SymIntArrayRef size, double scale,
                       const std::optional<at::Tensor>& valid) {
  return call<resize_flow>(flow, size, scale, valid);
}

at::Tensor upsample_flow(const at::Tensor& flow, const at::Tensor& weight, const at::Tensor& bias) {
  return call<upsample_flow>(flow, weight, bias);
}

at::Tensor upsample_convex(const at::Tensor& flow, const at::Tensor& logits) {
  return call<upsample_convex>(flow, logits);
}

at::Tensor propagate_flow(const at::Tensor& flow, const at::Tensor& gains, int64_t reach,
                          double margin, double sharpness) {
  return call<propagate_flow>(flow, gains, reach, margin, sharpness);
}

}  // namespace correlation_ops

template <>
Implementation<correlation_ops::high_pass> implementation() {
  return {.kernel = correlation_ops::high_pass_kernel,
          .autograd = inference_only<correlation_ops::high_pass>};
}

template <>
Implementation<correlation_ops::resize_flow> implementation() {
  return {.kernel = correlation_ops::resize_flow_kernel,
          .autograd = inference_only<correlation_ops::resize_flow>};
}

template <>
Implementation<correlation_ops::upsample_flow> implementation() {
  return {.kernel = correlation_ops::upsample_flow_kernel,
          .autograd = inference_only<correlation_ops::upsample_flow>};
}

template <>
Implementation<correlation_ops::upsample_convex> implementation() {
  return {.kernel = correlation_ops::upsample_convex_kernel,
          .autograd = inference_only<correlation_ops::upsample_convex>};
}

template <>
Implementation<correlation_ops::propagate_flow> implementation() {
  return {.kernel = correlation_ops::propagate_flow_kernel,
          .autograd = inference_only<correlation_ops::propagate_flow>};
}

}  // namespace sceneops
