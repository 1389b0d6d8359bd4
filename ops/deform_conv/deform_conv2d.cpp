// deform_conv2d and its backward operator, which has no derivative.

#include "ops/common/torch/autograd.h"
#include "ops/common/torch/operator.h"
#include "ops/common/torch/tensors.h"
#include "ops/deform_conv/checks.h"
#include "ops/deform_conv/deform_conv.h"
#include "ops/deform_conv/passes.h"

namespace sceneops {
namespace deform_conv_ops {
namespace {

at::Tensor forward_kernel(const at::Tensor& input, const at::Tensor& weight,
                          const at::Tensor& offset, const at::Tensor& mask, const at::Tensor& bias,
                          c10::SymInt stride_h, c10::SymInt stride_w, c10::SymInt pad_h,
                          c10::SymInt pad_w, c10::SymInt dilation_h, c10::SymInt dilation_w,
                          c10::SymInt groups, c10::SymInt offset_groups, bool use_mask) {
  const Arguments arguments{input,
                            weight,
                            offset,
                            use_mask ? mask : at::Tensor(),
                            {stride_h, stride_w},
                            {pad_h, pad_w},
                            {dilation_h, dilation_w},
                            groups,
                            offset_groups};
  const ArgumentChecker check("deform_conv2d");
  const c10::SymDimVector shape = check_arguments(check, arguments);
  check.shape("bias", bias, {shape[1]}, "one value for each filter");
  check.same_dtype_and_device("bias", bias, "input", input);

  at::Tensor output = allocate(shape, input.scalar_type(), input);
  if (input.is_meta() || output.numel() == 0) return output;
  if (input.numel() == 0) return output.copy_(bias.view({-1, 1, 1}));
  run_forward(arguments, bias, output);
  return output;
}

DeformConvGradients backward_kernel(const at::Tensor& grad, const at::Tensor& input,
                                    const at::Tensor& weight, const at::Tensor& offset,
                                    const at::Tensor& mask, c10::SymInt stride_h,
                                    c10::SymInt stride_w, c10::SymInt pad_h, c10::SymInt pad_w,
                                    c10::SymInt dilation_h, c10::SymInt dilation_w,
                                    c10::SymInt groups, c10::SymInt offset_groups, bool use_mask,
                                    std::array<bool, 4> output_mask) {
  const Arguments arguments{input,
                            weight,
                            offset,
                            use_mask ? mask : at::Tensor(),
                            {stride_h, stride_w},
                            {pad_h, pad_w},
                            {dilation_h, dilation_w},
                            groups,
                            offset_groups};
  const ArgumentChecker check("_deform_conv2d_backward");
  check.shape("grad", grad, check_arguments(check, arguments), "the output");
  check.same_dtype_and_device("grad", grad, "input", input);

  const InputGradients grads{allocate_gradient(input, output_mask[0]),
                             allocate_gradient(weight, output_mask[1]),
                             allocate_gradient(offset, output_mask[2]),
                             allocate_gradient(mask, output_mask[3] && use_mask)};
  DeformConvGradients results{or_empty(grads.input, input), or_empty(grads.weight, input),
                              or_empty(grads.offset, input), or_empty(grads.mask, input)};
  if (input.is_meta()) return results;
  if (input.numel() > 0 && grad.numel() > 0) {
    run_backward(arguments, grad, grads);
  } else {
    for (const at::Tensor& each : {grads.input, grads.weight, grads.offset, grads.mask}) {
      if (each.defined()) each.zero_();
    }
  }
  return results;
}

struct ConvolutionDerivative {
  static void setup_context(Context* ctx, const at::Tensor& /*output*/, const at::Tensor& input,
                            const at::Tensor& weight, const at::Tensor& offset,
                            const at::Tensor& mask, const at::Tensor& /*bias*/,
                            const c10::SymInt& stride_h, const c10::SymInt& stride_w,
                            const c10::SymInt& pad_h, const c10::SymInt& pad_w,
                            const c10::SymInt& dilation_h, const c10::SymInt& dilation_w,
                            const c10::SymInt& groups, const c10::SymInt& offset_groups,
                            bool use_mask) {
    ctx->save_for_backward({input, weight, offset, mask});
    ctx->saved_data["sizes"] = std::vector{stride_h,   stride_w,   pad_h,  pad_w,
                                           dilation_h, dilation_w, groups, offset_groups};
    save_options(ctx, use_mask);
  }

  static Gradients backward(Context* ctx, const Gradients& grads) {
    const auto [use_mask] = saved_options<bool>(ctx);
    const std::array wanted{ctx->needs_input_grad(0), ctx->needs_input_grad(1),
                            ctx->needs_input_grad(2), ctx->needs_input_grad(3) && use_mask};
    Gradients results(5);
    if (wanted != std::array<bool, 4>{}) {
      const Gradients saved = ctx->get_saved_variables();
      const std::vector<c10::SymInt> sizes = ctx->saved_data["sizes"].toSymIntVector();
      std::tie(results[0], results[1], results[2], results[3]) = _deform_conv2d_backward(
          grads[0], saved[0], saved[1], saved[2], saved[3], sizes[0], sizes[1], sizes[2], sizes[3],
          sizes[4], sizes[5], sizes[6], sizes[7], use_mask, wanted);
      for (size_t i = 0; i < wanted.size(); ++i) {
        if (!wanted[i]) results[i].reset();
      }
    }
    if (ctx->needs_input_grad(4))
      results[4] = grads[0].sum({0, 2, 3}, false, grads[0].scalar_type());
    return results;
  }
};

}  // namespace
}  // namespace deform_conv_ops

at::Tensor deform_conv2d(const at::Tensor& input, const at::Tensor& weight,
                         const at::Tensor& offset, const at::Tensor& mask, const at::Tensor& bias,
                         c10::SymInt stride_h, c10::SymInt stride_w, c10::SymInt pad_h,
                         c10::SymInt pad_w, c10::SymInt dilation_h, c10::SymInt dilation_w,
                         c10::SymInt groups, c10::SymInt offset_groups, bool use_mask) {
  return call<deform_conv2d>(input, weight, offset, mask, bias, stride_h, stride_w, pad_h, pad_w,
                             dilation_h, dilation_w, groups, offset_groups, use_mask);
}

template <>
Implementation<deform_conv2d> implementation() {
  return {.kernel = deform_conv_ops::forward_kernel,
          .autograd = differentiate<deform_conv2d, deform_conv_ops::ConvolutionDerivative>};
}

DeformConvGradients _deform_conv2d_backward(
    const at::Tensor& grad, const at::Tensor& input, const at::Tensor& weight,
    const at::Tensor& offset, const at::Tensor& mask, c10::SymInt stride_h, c10::SymInt stride_w,
    c10::SymInt pad_h, c10::SymInt pad_w, c10::SymInt dilation_h, c10::SymInt dilation_w,
    c10::SymInt groups, c10::SymInt offset_groups, bool use_mask, std::array<bool, 4> output_mask) {
  return call<_deform_conv2d_backward>(grad, input, weight, offset, mask, stride_h, stride_w, pad_h,
                                       pad_w, dilation_h, dilation_w, groups, offset_groups,
                                       use_mask, output_mask);
}

template <>
Implementation<_deform_conv2d_backward> implementation() {
  return {.kernel = deform_conv_ops::backward_kernel,
          .autograd = differentiate<_deform_conv2d_backward, NoSecondDerivative<deform_conv2d>>};
}

}  // namespace sceneops
