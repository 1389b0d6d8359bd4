#include "ops/correlation/autograd.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/where.h>
#include <torch/csrc/autograd/custom_function.h>

#include <array>
#include <tuple>
#include <vector>

#include "ops/common/torch/autograd.h"

namespace sceneops::correlation_ops::autograd {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::Function;
using torch::autograd::variable_list;

// What an operator remembers beside its tensors.
template <class Options>
void save_options(AutogradContext* ctx, const Options& options) {
  ctx->saved_data["options"] = options;
}

template <class Options>
Options saved_options(AutogradContext* ctx) {
  return ctx->saved_data["options"].to<Options>();
}

// One entry for each of `arguments` arguments: the pair from position `first` on, as far as wanted.
variable_list place(const GradientPair& pair, GradientMask wanted, size_t first, size_t arguments) {
  variable_list gradients(arguments);
  if (wanted[0]) gradients[first] = std::get<0>(pair);
  if (wanted[1]) gradients[first + 1] = std::get<1>(pair);
  return gradients;
}

// correlation and cost_volume are each a product, linear in either input, followed by an activation
// whose slope is constant between sign changes. A Product describes one of them to the two
// functions below.
struct CorrelationProduct {
  using Options = std::array<std::vector<int64_t>, 6>;

  static at::Tensor forward(const at::Tensor& a, const at::Tensor& b, const Options& options) {
    return std::apply([&](const auto&... each) { return sceneops::correlation(a, b, each...); },
                      options);
  }

  static GradientPair backward(const at::Tensor& grad, const at::Tensor& a, const at::Tensor& b,
                               const at::Tensor& /*output*/, const Options& options,
                               GradientMask mask) {
    return std::apply(
        [&](const auto&... each) { return _correlation_backward(grad, a, b, each..., mask); },
        options);
  }

  static double negative_slope(const Options& /*options*/) { return 1; }
  static Options without_activation(const Options& options) { return options; }
};

struct CostVolumeProduct {
  using Options = std::tuple<int64_t, int64_t, bool, double>;

  static at::Tensor forward(const at::Tensor& a, const at::Tensor& b, const Options& options) {
    const auto& [radius, step, normalize, slope] = options;
    return sceneops::cost_volume(a, b, radius, step, normalize, slope);
  }

  static GradientPair backward(const at::Tensor& grad, const at::Tensor& a, const at::Tensor& b,
                               const at::Tensor& output, const Options& options,
                               GradientMask mask) {
    const auto& [radius, step, normalize, slope] = options;
    return _cost_volume_backward(grad, a, b,
                                 output.defined() ? std::optional(output) : std::nullopt, radius,
                                 step, normalize, slope, mask);
  }

  static double negative_slope(const Options& options) { return std::get<3>(options); }
  static Options without_activation(Options options) {
    std::get<3>(options) = 1;
    return options;
  }
};

template <class Product>
struct ProductFunction : Function<ProductFunction<Product>> {
  using Options = typename Product::Options;

  static at::Tensor forward(AutogradContext* ctx, const at::Tensor& a, const at::Tensor& b,
                            const Options& options) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    at::Tensor output = Product::forward(a, b, options);
    // Without an activation the output is not kept, so callers may change it in place.
    ctx->save_for_backward({a, b, Product::negative_slope(options) == 1 ? at::Tensor() : output});
    save_options(ctx, options);
    return output;
  }

  static variable_list backward(AutogradContext* ctx, const variable_list& grads) {
    const variable_list saved = ctx->get_saved_variables();
    const GradientMask wanted{ctx->needs_input_grad(0), ctx->needs_input_grad(1)};
    return place(Product::backward(grads[0], saved[0], saved[1], saved[2],
                                   saved_options<Options>(ctx), wanted),
                 wanted, 0, 3);
  }
};

template <class Product>
struct ProductBackwardFunction : Function<ProductBackwardFunction<Product>> {
  using Options = typename Product::Options;

  static variable_list forward(AutogradContext* ctx, const at::Tensor& grad, const at::Tensor& a,
                               const at::Tensor& b, const std::optional<at::Tensor>& output,
                               const Options& options, GradientMask mask) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    const at::Tensor kept_output = output.value_or(at::Tensor());
    auto [grad_a, grad_b] = Product::backward(grad, a, b, kept_output, options, mask);
    ctx->save_for_backward({grad, a, b, kept_output});
    save_options(ctx, options);
    ctx->set_materialize_grads(false);
    if (!mask[0]) ctx->mark_non_differentiable({grad_a});
    if (!mask[1]) ctx->mark_non_differentiable({grad_b});
    return {grad_a, grad_b};
  }

  // grad_a is linear in grad and b, and grad_b in grad and a.
  static variable_list backward(AutogradContext* ctx, const variable_list& grads) {
    // The forward operators serve as derivatives here, and must keep the graph's dtype.
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    const variable_list saved = ctx->get_saved_variables();
    const at::Tensor& a = saved[1];
    const at::Tensor& b = saved[2];
    const at::Tensor& change_a = grads[0];
    const at::Tensor& change_b = grads[1];
    const auto options = saved_options<Options>(ctx);
    const Options linear = Product::without_activation(options);

    const double slope = Product::negative_slope(options);
    at::Tensor passes;
    if (slope != 1) {
      const at::NoGradGuard no_grad;
      passes = (slope < 0 ? Product::forward(a, b, linear) : saved[3]) > 0;
    }
    const auto through_activation = [&](const at::Tensor& values) {
      return passes.defined() ? at::where(passes, values, values * slope) : values;
    };

    const GradientMask wanted{change_b.defined() && ctx->needs_input_grad(1),
                              change_a.defined() && ctx->needs_input_grad(2)};
    variable_list gradients =
        place(Product::backward(through_activation(saved[0]), change_a.defined() ? change_a : a,
                                change_b.defined() ? change_b : b, {}, linear, wanted),
              wanted, 1, 6);
    if (ctx->needs_input_grad(0) && (change_a.defined() || change_b.defined())) {
      at::Tensor sum;
      if (change_a.defined()) sum = Product::forward(change_a, b, linear);
      if (change_b.defined()) {
        const at::Tensor term = Product::forward(a, change_b, linear);
        sum = sum.defined() ? sum + term : term;
      }
      gradients[0] = through_activation(sum);
    }
    return gradients;
  }
};

struct WarpFunction : Function<WarpFunction> {
  using Options = std::tuple<double, double>;

  static at::Tensor forward(AutogradContext* ctx, const at::Tensor& input, const at::Tensor& flow,
                            double flow_scale, double mask_threshold) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    ctx->save_for_backward({input, flow});
    save_options(ctx, Options{flow_scale, mask_threshold});
    return sceneops::warp(input, flow, flow_scale, mask_threshold);
  }

  static variable_list backward(AutogradContext* ctx, const variable_list& grads) {
    const variable_list saved = ctx->get_saved_variables();
    const auto [flow_scale, mask_threshold] = saved_options<Options>(ctx);
    const GradientMask wanted{ctx->needs_input_grad(0), ctx->needs_input_grad(1)};
    return place(_warp_backward(grads[0], saved[0], saved[1], flow_scale, mask_threshold, wanted),
                 wanted, 0, 4);
  }
};

struct WarpBackwardFunction : Function<WarpBackwardFunction> {
  static variable_list forward(AutogradContext* /*ctx*/, const at::Tensor& grad,
                               const at::Tensor& input, const at::Tensor& flow, double flow_scale,
                               double mask_threshold, GradientMask mask) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    auto [grad_input, grad_flow] =
        _warp_backward(grad, input, flow, flow_scale, mask_threshold, mask);
    return {grad_input, grad_flow};
  }

  static variable_list backward(AutogradContext* /*ctx*/, const variable_list& /*grads*/) {
    TORCH_CHECK_NOT_IMPLEMENTED(false, "sceneops::warp: the second derivative is not implemented");
  }
};

template <class Product>
at::Tensor product(const at::Tensor& a, const at::Tensor& b,
                   const typename Product::Options& options) {
  if (needs_derivative(a, b)) return ProductFunction<Product>::apply(a, b, options);
  return without_autograd([&] { return Product::forward(a, b, options); });
}

GradientPair as_pair(const variable_list& gradients) {
  return {gradients[0], gradients[1]};
}

}  // namespace

at::Tensor correlation(const at::Tensor& input1, const at::Tensor& input2,
                       at::IntArrayRef kernel_size, at::IntArrayRef patch_size,
                       at::IntArrayRef stride, at::IntArrayRef padding, at::IntArrayRef dilation,
                       at::IntArrayRef dilation_patch) {
  const CorrelationProduct::Options options{kernel_size.vec(), patch_size.vec(),
                                            stride.vec(),      padding.vec(),
                                            dilation.vec(),    dilation_patch.vec()};
  return product<CorrelationProduct>(input1, input2, options);
}

GradientPair correlation_backward(const at::Tensor& grad, const at::Tensor& input1,
                                  const at::Tensor& input2, at::IntArrayRef kernel_size,
                                  at::IntArrayRef patch_size, at::IntArrayRef stride,
                                  at::IntArrayRef padding, at::IntArrayRef dilation,
                                  at::IntArrayRef dilation_patch, GradientMask output_mask) {
  const CorrelationProduct::Options options{kernel_size.vec(), patch_size.vec(),
                                            stride.vec(),      padding.vec(),
                                            dilation.vec(),    dilation_patch.vec()};
  return as_pair(ProductBackwardFunction<CorrelationProduct>::apply(
      grad, input1, input2, std::optional<at::Tensor>(), options, output_mask));
}

at::Tensor cost_volume(const at::Tensor& input1, const at::Tensor& input2, int64_t radius,
                       int64_t step, bool normalize, double negative_slope) {
  const CostVolumeProduct::Options options{radius, step, normalize, negative_slope};
  return product<CostVolumeProduct>(input1, input2, options);
}

GradientPair cost_volume_backward(const at::Tensor& grad, const at::Tensor& input1,
                                  const at::Tensor& input2, const std::optional<at::Tensor>& output,
                                  int64_t radius, int64_t step, bool normalize,
                                  double negative_slope, GradientMask output_mask) {
  const CostVolumeProduct::Options options{radius, step, normalize, negative_slope};
  // Only the output's signs matter, and they have no derivative.
  const std::optional<at::Tensor> constant_output =
      output.has_value() && output->defined() ? std::optional(output->detach()) : std::nullopt;
  return as_pair(ProductBackwardFunction<CostVolumeProduct>::apply(
      grad, input1, input2, constant_output, options, output_mask));
}

at::Tensor warp(const at::Tensor& input, const at::Tensor& flow, double flow_scale,
                double mask_threshold) {
  if (needs_derivative(input, flow)) {
    return WarpFunction::apply(input, flow, flow_scale, mask_threshold);
  }
  return without_autograd([&] { return sceneops::warp(input, flow, flow_scale, mask_threshold); });
}

GradientPair warp_backward(const at::Tensor& grad, const at::Tensor& input, const at::Tensor& flow,
                           double flow_scale, double mask_threshold, GradientMask output_mask) {
  return as_pair(
      WarpBackwardFunction::apply(grad, input, flow, flow_scale, mask_threshold, output_mask));
}

}  // namespace sceneops::correlation_ops::autograd
