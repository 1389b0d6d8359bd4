// sparse_conv and its weight's gradient. Each one's derivative is made of the two.

#include <ATen/ops/threshold_backward.h>

#include "ops/common/torch/autograd.h"
#include "ops/common/torch/operator.h"
#include "ops/sparse/operands.h"
#include "ops/sparse/sparse.h"

namespace sceneops {
namespace sparse_ops {
namespace {

using Optional = std::optional<at::Tensor>;

bool is_given(const Optional& tensor) {
  return tensor.has_value() && tensor->defined();
}

at::Tensor conv_kernel(const at::Tensor& features, const at::Tensor& weight,
                       const at::Tensor& neighbors, const Optional& bias, const Optional& residual,
                       bool relu, const Optional& inverse) {
  const ArgumentChecker check("sparse_conv");
  check_features_and_map(check, features, neighbors);
  check_weight(check, weight, neighbors.sym_size(1), features.sym_size(1));
  check.same_dtype_and_device("weight", weight, "features", features);
  const c10::SymDimVector shape{neighbors.sym_size(0), weight.sym_size(0)};
  if (is_given(bias)) {
    check.shape("bias", *bias, {shape[1]}, "a row of the result");
    check.same_dtype_and_device("bias", *bias, "features", features);
  }
  if (is_given(residual)) {
    check.shape("residual", *residual, shape, "the result");
    check.same_dtype_and_device("residual", *residual, "features", features);
  }
  if (is_given(inverse)) check_inverse(check, *inverse, features, neighbors);
  if (features.is_meta()) return allocate(shape, features.scalar_type(), features);

  const Operands operands(features);
  const at::Tensor output =
      convolved(operands.rows(features), operands.weight(weight), neighbors.contiguous(),
                operands.rows(bias.value_or(at::Tensor())),
                operands.rows(residual.value_or(at::Tensor())), relu);
  return operands.result(output, C10_AS_INTARRAYREF_SLOW(shape));
}

at::Tensor weight_backward_kernel(const at::Tensor& grad, const at::Tensor& features,
                                  const at::Tensor& neighbors) {
  const ArgumentChecker check("_sparse_conv_weight_backward");
  check_features_and_map(check, features, neighbors);
  check.require(grad.dim() == 2 && has_rows_of(grad, neighbors), "grad", grad.sym_sizes(),
                "have a row for each of neighbors, ", neighbors.sym_sizes());
  check.same_dtype_and_device("grad", grad, "features", features);
  const c10::SymDimVector shape{grad.sym_size(1), neighbors.sym_size(1), features.sym_size(1)};
  check_channels(check, "the weight", shape);
  if (grad.is_meta()) return allocate(shape, grad.scalar_type(), grad);

  const Operands operands(features);
  const at::Tensor values = operands.rows(features);
  const at::Tensor grads = operands.rows(grad);
  const at::Tensor entries = neighbors.contiguous();
  const at::Tensor sums =
      allocate({grads.size(1), entries.size(1), values.size(1)}, grads.scalar_type(), grads);
  if (sums.numel() > 0) {
    const WeightGradientParams params{product_of(values, entries, grads.size(1)),
                                      address<void>(grads), address<void>(sums)};
    on_device(grad.device(), [&](auto device) { weight_gradient(device, params); });
  }
  return operands.result(sums, C10_AS_INTARRAYREF_SLOW(shape));
}

// `inverse` may be undefined.
at::Tensor features_gradient(const at::Tensor& grad, const at::Tensor& features,
                             const at::Tensor& weight, const at::Tensor& neighbors,
                             const at::Tensor& inverse) {
  return sparse_conv(
      grad, weight.transpose(0, -1),
      inverse.defined() ? inverse : invert_neighbors(neighbors, features.sym_size(0)), std::nullopt,
      std::nullopt, false, neighbors);
}

struct ConvDerivative {
  static void setup_context(Context* ctx, const at::Tensor& output, const at::Tensor& features,
                            const at::Tensor& weight, const at::Tensor& neighbors,
                            const Optional& bias, const Optional& residual, bool relu,
                            const Optional& inverse) {
    ctx->save_for_backward({features, weight, neighbors, relu ? output : at::Tensor(),
                            inverse.value_or(at::Tensor())});
    save_options(ctx, is_given(bias), is_given(residual));
  }

  static Gradients backward(Context* ctx, const Gradients& grads) {
    const Gradients saved = ctx->get_saved_variables();
    const at::Tensor& features = saved[0];
    const at::Tensor& weight = saved[1];
    const at::Tensor& neighbors = saved[2];
    const auto [has_bias, has_residual] = saved_options<bool, bool>(ctx);
    const at::Tensor grad =
        saved[3].defined() ? at::threshold_backward(grads[0], saved[3], 0) : grads[0];
    Gradients gradients(5);
    if (ctx->needs_input_grad(0))
      gradients[0] = features_gradient(grad, features, weight, neighbors, saved[4]);
    if (ctx->needs_input_grad(1)) {
      gradients[1] =
          _sparse_conv_weight_backward(grad, features, neighbors).view_symint(weight.sym_sizes());
    }
    if (has_bias && ctx->needs_input_grad(3)) gradients[3] = grad.sum(0);
    if (has_residual) gradients[4] = grad;
    return gradients;
  }
};

struct WeightBackwardDerivative {
  static void setup_context(Context* ctx, const at::Tensor& /*grad_weight*/, const at::Tensor& grad,
                            const at::Tensor& features, const at::Tensor& neighbors) {
    ctx->save_for_backward({grad, features, neighbors});
  }

  static Gradients backward(Context* ctx, const Gradients& grads) {
    const Gradients saved = ctx->get_saved_variables();
    const at::Tensor& features = saved[1];
    const at::Tensor& neighbors = saved[2];
    Gradients gradients(2);
    if (ctx->needs_input_grad(0)) gradients[0] = sparse_conv(features, grads[0], neighbors);
    if (ctx->needs_input_grad(1)) {
      gradients[1] = features_gradient(saved[0], features, grads[0], neighbors, at::Tensor());
    }
    return gradients;
  }
};

}  // namespace
}  // namespace sparse_ops

at::Tensor sparse_conv(const at::Tensor& features, const at::Tensor& weight,
                       const at::Tensor& neighbors, const std::optional<at::Tensor>& bias,
                       const std::optional<at::Tensor>& residual, bool relu,
                       const std::optional<at::Tensor>& inverse) {
  return call<sparse_conv>(features, weight, neighbors, bias, residual, relu, inverse);
}

template <>
Implementation<sparse_conv> implementation() {
  return {.kernel = sparse_ops::conv_kernel,
          .autograd = differentiate<sparse_conv, sparse_ops::ConvDerivative>};
}

at::Tensor _sparse_conv_weight_backward(const at::Tensor& grad, const at::Tensor& features,
                                        const at::Tensor& neighbors) {
  return call<_sparse_conv_weight_backward>(grad, features, neighbors);
}

template <>
Implementation<_sparse_conv_weight_backward> implementation() {
  return {.kernel = sparse_ops::weight_backward_kernel,
          .autograd =
              differentiate<_sparse_conv_weight_backward, sparse_ops::WeightBackwardDerivative>};
}

}  // namespace sceneops
