// roi_align and its backward operator. Both are linear in their first argument, and each is the
// other's derivative, so they can be differentiated any number of times. Rois get no gradient.

#include "ops/roi_align/roi_align.h"

#include "ops/common/torch/autograd.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/operator.h"
#include "ops/common/torch/tensors.h"
#include "ops/roi_align/checks.h"
#include "ops/roi_align/kernels.h"

namespace sceneops {
namespace roi_align_ops {
namespace {

at::Tensor forward_kernel(const at::Tensor& input, const at::Tensor& rois, double spatial_scale,
                          c10::SymInt pooled_height, c10::SymInt pooled_width,
                          int64_t sampling_ratio, bool aligned) {
  const Options options{spatial_scale, pooled_height, pooled_width, sampling_ratio, aligned};
  at::Tensor output =
      allocate(check_forward("roi_align", input, rois, options, input.element_size()),
               input.scalar_type(), input);
  if (input.is_meta()) return output;
  if (input.numel() == 0 || output.numel() == 0) return output.zero_();

  const at::Tensor boxes = contiguous_opmath(rois);
  const OutputBuffer sums(output, kernel_type(input));
  const ForwardParams params{pooling_of(input, output, options), dtype_of(input),
                             accessor_of(input), boxes.const_data_ptr(),
                             sums.tensor().mutable_data_ptr()};
  on_device(input.device(), [&](auto device) { pool(device, params); });
  sums.copy_back();
  return output;
}

at::Tensor backward_kernel(const at::Tensor& grad, const at::Tensor& rois, double spatial_scale,
                           c10::SymInt pooled_height, c10::SymInt pooled_width,
                           c10::SymInt batch_size, c10::SymInt channels, c10::SymInt height,
                           c10::SymInt width, int64_t sampling_ratio, bool aligned) {
  const Options options{spatial_scale, pooled_height, pooled_width, sampling_ratio, aligned};
  const c10::SymDimVector input_shape{batch_size, channels, height, width};
  const ArgumentChecker check("_roi_align_backward");
  check_features_and_rois(check, "grad", grad, rois);
  check_options(check, options);
  check_map_sizes(check, input_shape);
  check.shape("grad", grad, {rois.sym_size(0), channels, pooled_height, pooled_width},
              "the output");

  at::Tensor grad_input = allocate(input_shape, grad.scalar_type(), grad);
  if (grad.is_meta()) return grad_input;
  if (grad.numel() == 0 || grad_input.numel() == 0) return grad_input.zero_();

  const at::Tensor boxes = contiguous_opmath(rois);
  const at::Tensor bins = grad.is_cpu() ? contiguous_opmath(grad) : grad;
  const OutputBuffer sums(grad_input, bins.scalar_type());
  const BackwardParams params{pooling_of(grad_input, grad, options), dtype_of(bins),
                              accessor_of(bins), boxes.const_data_ptr(),
                              sums.tensor().mutable_data_ptr()};
  on_device(grad.device(), [&](auto device) { pool_backward(device, params); });
  sums.copy_back();
  return grad_input;
}

// Serves both operators. It keeps the rois and the sizes, but neither the values nor the result.
template <bool kIsForward>
struct PoolDerivative {
  static void setup_context(Context* ctx, const at::Tensor& /*result*/, const at::Tensor& values,
                            const at::Tensor& rois, double spatial_scale, const auto&... rest) {
    // Both signatures end in sampling_ratio and aligned.
    const auto others = std::tie(rest...);
    ctx->save_for_backward({rois});
    ctx->saved_data["shape"] = values.sym_sizes();
    save_options(ctx, spatial_scale, std::get<const int64_t&>(others),
                 std::get<const bool&>(others));
  }

  static Gradients backward(Context* ctx, const Gradients& grads) {
    if (!ctx->needs_input_grad(0)) return {};
    const at::Tensor& grad = grads[0];
    const at::Tensor rois = ctx->get_saved_variables()[0].detach();
    const std::vector<c10::SymInt> shape = ctx->saved_data["shape"].toSymIntVector();
    const auto [scale, ratio, aligned] = saved_options<double, int64_t, bool>(ctx);
    if (!kIsForward) return {roi_align(grad, rois, scale, shape[2], shape[3], ratio, aligned)};
    return {_roi_align_backward(grad, rois, scale, grad.sym_size(2), grad.sym_size(3), shape[0],
                                shape[1], shape[2], shape[3], ratio, aligned)};
  }
};

}  // namespace
}  // namespace roi_align_ops

at::Tensor roi_align(const at::Tensor& input, const at::Tensor& rois, double spatial_scale,
                     c10::SymInt pooled_height, c10::SymInt pooled_width, int64_t sampling_ratio,
                     bool aligned) {
  return call<roi_align>(input, rois, spatial_scale, pooled_height, pooled_width, sampling_ratio,
                         aligned);
}

template <>
Implementation<roi_align> implementation() {
  return {.kernel = roi_align_ops::forward_kernel,
          .autograd = differentiate<roi_align, roi_align_ops::PoolDerivative<true>>};
}

at::Tensor _roi_align_backward(const at::Tensor& grad, const at::Tensor& rois, double spatial_scale,
                               c10::SymInt pooled_height, c10::SymInt pooled_width,
                               c10::SymInt batch_size, c10::SymInt channels, c10::SymInt height,
                               c10::SymInt width, int64_t sampling_ratio, bool aligned) {
  return call<_roi_align_backward>(grad, rois, spatial_scale, pooled_height, pooled_width,
                                   batch_size, channels, height, width, sampling_ratio, aligned);
}

template <>
Implementation<_roi_align_backward> implementation() {
  return {.kernel = roi_align_ops::backward_kernel,
          .autograd = differentiate<_roi_align_backward, roi_align_ops::PoolDerivative<false>>};
}

}  // namespace sceneops
