#include "ops/attention/arguments.h"
#include "ops/attention/attention.h"
#include "ops/common/torch/autograd.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/operator.h"
#include "ops/common/torch/tensors.h"
#include "ops/common/torch/weighted_rows.h"

namespace sceneops {
namespace attention_ops {
namespace {

using Optional = std::optional<at::Tensor>;

at::Tensor with_shapes(const at::Tensor& value, const at::Tensor& shapes,
                       const at::Tensor& locations, const at::Tensor& weights,
                       at::OptionalIntArrayRef points, const Optional& starts, bool discrete) {
  return _deformable_attention(value, locations, weights, std::nullopt, shapes, starts, points,
                               discrete);
}

at::Tensor attention_kernel(const at::Tensor& value, const at::Tensor& locations,
                            const at::Tensor& weights, at::OptionalSymIntArrayRef sizes,
                            const Optional& shapes, const Optional& starts,
                            at::OptionalIntArrayRef points, bool discrete) {
  const ArgumentChecker check("deformable_attention");
  const Arguments given{value,
                        locations,
                        weights,
                        sizes.value_or(c10::SymIntArrayRef()),
                        shapes.value_or(at::Tensor()),
                        starts.value_or(at::Tensor()),
                        points.value_or(at::IntArrayRef()),
                        discrete};
  at::Tensor output = allocate(given.check_shapes(check), value.scalar_type(), value);
  if (value.is_meta()) return output;

  const Operands operands(check, given, /*may_defer=*/output.numel() > 0);
  if (output.numel() == 0) return output;
  const Attention& params = operands.params();
  const bool is_direct =
      operands.value().sizes() == value.sizes() && kernel_type(value) == value.scalar_type();
  const at::Tensor sums =
      is_direct ? output
                : allocate({params.batch_size, params.queries, params.heads, params.channels},
                           kernel_type(value), value);
  on_device(value.device(), [&](auto device) { attend(device, params, address<void>(sums)); });
  operands.defer_check();
  if (!is_direct) output.copy_(operands.unpadded(sums).flatten(2));
  return output;
}

// In the value's type or the opmath type, and padded like the operands.
at::Tensor gradient_of_value(const Operands& operands, const at::Tensor& grad) {
  const at::Tensor& value = operands.value();
  const int64_t corners = operands.weights().numel() * kCorners;
  if (must_add_in_order(value) && corners > 0 && value.numel() > 0) {
    const at::Tensor rows = to_opmath(grad).flatten(0, 2);
    const at::Tensor targets = allocate({rows.size(0), corners / rows.size(0)}, at::kLong, value);
    const at::Tensor weights = allocate(targets.sym_sizes(), rows.scalar_type(), value);
    on_gpu(value.device(), [&](auto gpu) {
      list_corners(gpu, operands.params(), address<int64_t>(targets), address<void>(weights));
    });
    return sum_weighted_rows(rows, targets, weights, value.numel() / value.size(3)).view_as(value);
  }
  at::Tensor sums;
  if (value.is_cuda() && corners > 0 && value.numel() > 0) {
    on_gpu(value.device(), [&](auto gpu) {
      if (!suits_owned_pixels(gpu, operands.params())) return;
      sums = allocate(value.sym_sizes(), value.scalar_type(), value);
      write_value_gradient(gpu,
                           {operands.params(), address<void>(grad), address<void>(sums), {}, {}});
    });
    if (sums.defined()) return sums;
  }
  sums = allocate(value.sym_sizes(), opmath_type(value), value).zero_();
  if (corners == 0 || sums.numel() == 0) return sums;
  const AttentionGradients params{
      operands.params(), address<void>(grad), address<void>(sums), {}, {}};
  on_device(value.device(), [&](auto device) { value_gradient(device, params); });
  return sums;
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> attention_backward_kernel(
    const at::Tensor& grad, const at::Tensor& value, const at::Tensor& locations,
    const at::Tensor& weights, at::OptionalSymIntArrayRef sizes, const Optional& shapes,
    at::OptionalIntArrayRef points, bool discrete, std::array<bool, 2> output_mask) {
  const ArgumentChecker check("_deformable_attention_backward");
  const Arguments given{value,
                        locations,
                        weights,
                        sizes.value_or(c10::SymIntArrayRef()),
                        shapes.value_or(at::Tensor()),
                        {},
                        points.value_or(at::IntArrayRef()),
                        discrete};
  check.shape("grad", grad, given.check_shapes(check), "the result");
  check.same_dtype_and_device("grad", grad, "value", value);
  const auto like = [](const at::Tensor& tensor, bool is_wanted) {
    return or_empty(allocate_gradient(tensor, is_wanted), tensor);
  };
  at::Tensor grad_value = like(value, output_mask[0] && value.is_meta());
  const at::Tensor grad_locations = like(locations, output_mask[1]);
  const at::Tensor grad_weights = like(weights, output_mask[1]);
  if (value.is_meta()) return {grad_value, grad_locations, grad_weights};

  const Operands operands(check, given, /*may_defer=*/false);
  const at::Tensor grads = operands.padded(grad.unflatten(2, value.sizes().slice(2)));
  if (grad_weights.numel() > 0) {
    const OutputBuffer by_location(grad_locations, operands.locations().scalar_type());
    const OutputBuffer by_weight(grad_weights, operands.weights().scalar_type());
    const AttentionGradients params{operands.params(), address<void>(grads), nullptr,
                                    reals_of(by_location.tensor()), reals_of(by_weight.tensor())};
    on_device(value.device(), [&](auto device) { sample_gradients(device, params); });
    by_location.copy_back();
    by_weight.copy_back();
  }
  if (output_mask[0]) grad_value = operands.unpadded(gradient_of_value(operands, grads));
  return {grad_value, grad_locations, grad_weights};
}

struct AttentionDerivative {
  static void setup_context(Context* ctx, const at::Tensor& /*output*/, const at::Tensor& value,
                            const at::Tensor& locations, const at::Tensor& weights,
                            at::OptionalSymIntArrayRef sizes, const Optional& shapes,
                            const Optional& /*starts*/, at::OptionalIntArrayRef points,
                            bool discrete) {
    ctx->save_for_backward({value, locations, weights, shapes.value_or(at::Tensor())});
    if (sizes.has_value()) ctx->saved_data["sizes"] = *sizes;
    save_options(ctx, points.value_or(at::IntArrayRef()).vec(), discrete);
  }

  static Gradients backward(Context* ctx, const Gradients& grads) {
    const Gradients saved = ctx->get_saved_variables();
    const auto [points, discrete] = saved_options<std::vector<int64_t>, bool>(ctx);
    const std::array wanted{ctx->needs_input_grad(0),
                            ctx->needs_input_grad(1) || ctx->needs_input_grad(2)};
    const bool has_shapes = saved[3].defined();
    const auto sizes =
        has_shapes ? std::vector<c10::SymInt>() : ctx->saved_data["sizes"].toSymIntVector();
    const auto [grad_value, grad_locations, grad_weights] = _deformable_attention_backward(
        grads[0], saved[0], saved[1], saved[2],
        has_shapes ? at::OptionalSymIntArrayRef()
                   : at::OptionalSymIntArrayRef(c10::SymIntArrayRef(sizes)),
        has_shapes ? Optional(saved[3]) : std::nullopt,
        points.empty() ? at::OptionalIntArrayRef() : at::OptionalIntArrayRef(points), discrete,
        wanted);
    const at::Tensor none;
    return {wanted[0] ? grad_value : none, wanted[1] ? grad_locations : none,
            wanted[1] ? grad_weights : none};
  }
};

}  // namespace
}  // namespace attention_ops

at::Tensor deformable_attention(const at::Tensor& value, const at::Tensor& shapes,
                                const at::Tensor& locations, const at::Tensor& weights,
                                at::OptionalIntArrayRef points,
                                const std::optional<at::Tensor>& starts, bool discrete) {
  return call<deformable_attention>(value, shapes, locations, weights, points, starts, discrete);
}

template <>
Implementation<deformable_attention> implementation() {
  return {.composite_implicit = attention_ops::with_shapes};
}

at::Tensor _deformable_attention(const at::Tensor& value, const at::Tensor& locations,
                                 const at::Tensor& weights, at::OptionalSymIntArrayRef sizes,
                                 const std::optional<at::Tensor>& shapes,
                                 const std::optional<at::Tensor>& starts,
                                 at::OptionalIntArrayRef points, bool discrete) {
  return call<_deformable_attention>(value, locations, weights, sizes, shapes, starts, points,
                                     discrete);
}

template <>
Implementation<_deformable_attention> implementation() {
  return {.kernel = attention_ops::attention_kernel,
          .autograd = differentiate<_deformable_attention, attention_ops::AttentionDerivative>};
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> _deformable_attention_backward(
    const at::Tensor& grad, const at::Tensor& value, const at::Tensor& locations,
    const at::Tensor& weights, at::OptionalSymIntArrayRef sizes,
    const std::optional<at::Tensor>& shapes, at::OptionalIntArrayRef points, bool discrete,
    std::array<bool, 2> output_mask) {
  return call<_deformable_attention_backward>(grad, value, locations, weights, sizes, shapes,
                                              points, discrete, output_mask);
}

template <>
Implementation<_deformable_attention_backward> implementation() {
  return {
      .kernel = attention_ops::attention_backward_kernel,
      .autograd =
          differentiate<_deformable_attention_backward, NoSecondDerivative<deformable_attention>>};
}

}  // namespace sceneops
