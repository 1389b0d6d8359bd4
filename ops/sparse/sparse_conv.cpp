// sparse_conv and its weight's gradient. Each one's derivative is made of the two.

#include <ATen/ops/threshold_backward.h>

#include "ops/common/torch/autograd.h"
#include "ops/common/torch/operator.h"
#include "ops/sparse/host.h"
#include "ops/sparse/sparse.h"

namespace sceneops {
namespace sparse_ops {
namespace {

using Optional = std::optional<at::Tensor>;

bool is_given(const Optional& tensor) {
  return tensor.has_value() && tensor->defined();
}

void check_weight(const ArgumentChecker& check, const at::Tensor& weight,
                  const at::Tensor& features, const at::Tensor& neighbors) {
  c10::SymInt taps = 1;
  for (int64_t axis = 1; axis < weight.dim() - 1; ++axis) taps *= weight.sym_size(axis);
  check.require(weight.dim() >= 3 && weight.dim() <= 2 + kAxes &&
                    are_equal(weight.sym_size(-1), features.sym_size(1)) &&
                    are_equal(taps, neighbors.sym_size(1)),
                "weight", weight.sym_sizes(), "have the layout (out_channels, *kernel_size, ",
                "in_channels), with ", neighbors.sym_size(1), " taps and ", features.sym_size(1),
                " input channels");
  check.same_dtype_and_device("weight", weight, "features", features);
}

// `features` and `neighbors` are contiguous.
Product product_of(const at::Tensor& features, const at::Tensor& neighbors, int64_t out_channels) {
  return {dtype_of(features), map_of(neighbors, features.size(0)), features.size(1), out_channels,
          address<void>(features)};
}

at::Tensor conv_kernel(const at::Tensor& features, const at::Tensor& weight,
                       const at::Tensor& neighbors, const Optional& bias, const Optional& residual,
                       bool relu) {
  const ArgumentChecker check("sparse_conv");
  check_features_and_map(check, features, neighbors);
  check_weight(check, weight, features, neighbors);
  const c10::SymDimVector shape{neighbors.sym_size(0), weight.sym_size(0)};
  if (is_given(bias)) {
    check.shape("bias", *bias, {shape[1]}, "a row of the result");
    check.same_dtype_and_device("bias", *bias, "features", features);
  }
  if (is_given(residual)) {
    check.shape("residual", *residual, shape, "the result");
    check.same_dtype_and_device("residual", *residual, "features", features);
  }
  at::Tensor output = allocate(shape, features.scalar_type(), features);
  if (features.is_meta() || output.numel() == 0) return output;

  const at::Tensor values = contiguous_opmath(features);
  const at::Tensor filters = contiguous_opmath(weight);
  const at::Tensor entries = neighbors.contiguous();
  const at::Tensor offsets = is_given(bias) ? contiguous_opmath(*bias) : at::Tensor();
  const at::Tensor added = is_given(residual) ? contiguous_opmath(*residual) : at::Tensor();
  const OutputBuffer result(output, values.scalar_type());
  const ConvParams params{product_of(values, entries, weight.size(0)),
                          address<void>(filters),
                          address<void>(offsets),
                          address<void>(added),
                          relu,
                          address<void>(result.tensor())};
  on_device(features.device(), [&](auto device) { convolve(device, params); });
  result.copy_back();
  return output;
}

// It depends on the sizes alone, so that the order of the sums does too.
int64_t part_count(int64_t rows, int64_t weight_size) {
  constexpr int64_t kPartRows = 2048;
  constexpr int64_t kMostValues = 1 << 22;
  return max<int64_t>(min(rows / kPartRows, kMostValues / weight_size), 1);
}

at::Tensor weight_backward_kernel(const at::Tensor& grad, const at::Tensor& features,
                                  const at::Tensor& neighbors) {
  const ArgumentChecker check("_sparse_conv_weight_backward");
  check_features_and_map(check, features, neighbors);
  check.require(grad.dim() == 2 && has_rows_of(grad, neighbors), "grad", grad.sym_sizes(),
                "have a row for each of neighbors, ", neighbors.sym_sizes());
  check.same_dtype_and_device("grad", grad, "features", features);
  at::Tensor grad_weight = allocate({grad.sym_size(1), neighbors.sym_size(1), features.sym_size(1)},
                                    grad.scalar_type(), grad);
  if (grad.is_meta() || grad_weight.numel() == 0) return grad_weight;

  const at::Tensor values = contiguous_opmath(features);
  const at::Tensor grads = contiguous_opmath(grad);
  const at::Tensor entries = neighbors.contiguous();
  const int64_t count = part_count(entries.size(0), grad_weight.numel());
  const at::Tensor parts = values.new_zeros({count, grad_weight.numel()});
  const WeightGradientParams params{product_of(values, entries, grad.size(1)), address<void>(grads),
                                    count, address<void>(parts)};
  on_device(grad.device(), [&](auto device) { weight_gradient_parts(device, params); });
  const int64_t filters = params.out_channels * params.map.taps;
  dispatch_opmath(params.dtype, [&]<class T>(T) {
    run_step(parts, filters, params.in_channels,
             AddParts<T>{address<T>(parts), count, filters, params.in_channels});
  });
  return grad_weight.copy_(parts[0].view_as(grad_weight));
}

at::Tensor features_gradient(const at::Tensor& grad, const at::Tensor& features,
                             const at::Tensor& weight, const at::Tensor& neighbors) {
  return sparse_conv(grad, weight.transpose(0, -1),
                     invert_neighbors(neighbors, features.sym_size(0)));
}

struct ConvDerivative {
  static void setup_context(Context* ctx, const at::Tensor& output, const at::Tensor& features,
                            const at::Tensor& weight, const at::Tensor& neighbors,
                            const Optional& bias, const Optional& residual, bool relu) {
    ctx->save_for_backward({features, weight, neighbors, relu ? output : at::Tensor()});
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
      gradients[0] = features_gradient(grad, features, weight, neighbors);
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
      gradients[1] = features_gradient(saved[0], features, grads[0], neighbors);
    }
    return gradients;
  }
};

}  // namespace
}  // namespace sparse_ops

at::Tensor sparse_conv(const at::Tensor& features, const at::Tensor& weight,
                       const at::Tensor& neighbors, const std::optional<at::Tensor>& bias,
                       const std::optional<at::Tensor>& residual, bool relu) {
  return call<sparse_conv>(features, weight, neighbors, bias, residual, relu);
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
