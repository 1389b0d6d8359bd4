// feature_pyramid and correlation_pyramid.

#include "ops/common/torch/autograd.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/operator.h"
#include "ops/common/torch/tensors.h"
#include "ops/lookup/host.h"
#include "ops/lookup/lookup.h"

namespace sceneops {
namespace lookup_ops {
namespace {

c10::SymIntArrayRef size_of(const at::Tensor& second, bool stereo) {
  return second.sym_sizes().slice(stereo ? 3 : 2);
}

c10::SymInt check_second(const ArgumentChecker& check, const at::Tensor& second, int64_t levels,
                         bool stereo) {
  check.feature_map("second", second);
  return count_places(check, size_of(second, stereo), levels);
}

void pool_rows(const Levels& levels, const at::Tensor& features, const at::Tensor& grad_map) {
  const int64_t channels = features.size(-1);
  const PoolParams params{dtype_of(features),
                          levels,
                          features.numel() / levels.places / channels,
                          channels,
                          address<void>(features),
                          address<void>(grad_map)};
  on_device(features.device(), [&](auto device) { pool(device, params); });
}

at::Tensor feature_pyramid_kernel(const at::Tensor& second, int64_t levels, bool stereo) {
  const c10::SymInt places =
      check_second(ArgumentChecker("feature_pyramid"), second, levels, stereo);
  c10::SymDimVector shape{second.sym_size(0), second.sym_size(2), places, second.sym_size(1)};
  if (!stereo) shape.erase(shape.begin() + 1);
  at::Tensor features = allocate(shape, second.scalar_type(), second);
  if (features.is_meta() || features.numel() == 0) return features;

  const Levels layout = levels_of(size_of(second, stereo), levels);
  const OutputBuffer buffer(features, kernel_type(second));
  const at::Tensor pixels = second.permute({0, 2, 3, 1});
  buffer.tensor().narrow(-2, 0, layout.starts[1]).view(pixels.sizes()).copy_(pixels);
  pool_rows(layout, buffer.tensor(), {});
  buffer.copy_back();
  return features;
}

// The result is channels-last.
at::Tensor feature_pyramid_backward_kernel(const at::Tensor& grad, c10::SymIntArrayRef size,
                                           int64_t levels) {
  const ArgumentChecker check("_feature_pyramid_backward");
  const c10::SymInt places = count_places(check, size, levels);
  const bool stereo = size.size() == 1;
  check.require(grad.dim() == (stereo ? 4 : 3) && are_equal(grad.sym_size(-2), places), "grad",
                grad.sym_sizes(), "have the shape of a feature pyramid with ", places, " places");
  check.floating("grad", grad);
  at::Tensor result = allocate_map(
      {grad.sym_size(0), grad.sym_size(-1), stereo ? grad.sym_size(1) : size[0], size.back()},
      grad.scalar_type(), grad);
  if (result.is_meta() || result.numel() == 0) return result;

  const OutputBuffer buffer(result, kernel_type(grad), at::MemoryFormat::ChannelsLast);
  pool_rows(levels_of(size, levels), contiguous_as(grad, kernel_type(grad)), buffer.tensor());
  buffer.copy_back();
  return result;
}

// The pooling is linear, so it and its transpose are each other's derivatives.
struct FeaturePyramidDerivative {
  static void setup_context(Context* ctx, const at::Tensor& /*features*/, const at::Tensor& second,
                            int64_t levels, bool stereo) {
    ctx->saved_data["size"] = size_of(second, stereo);
    save_options(ctx, levels);
  }

  static Gradients backward(Context* ctx, const Gradients& grads) {
    const auto [levels] = saved_options<int64_t>(ctx);
    return {feature_pyramid_backward(grads[0], ctx->saved_data["size"].toSymIntVector(), levels)};
  }
};

struct FeaturePyramidSecondDerivative {
  static void setup_context(Context* ctx, const at::Tensor& /*result*/, const at::Tensor& /*grad*/,
                            c10::SymIntArrayRef size, int64_t levels) {
    save_options(ctx, levels, size.size() == 1);
  }

  static Gradients backward(Context* ctx, const Gradients& grads) {
    const auto [levels, stereo] = saved_options<int64_t, bool>(ctx);
    return {feature_pyramid(grads[0], levels, stereo)};
  }
};

at::Tensor correlation_pyramid_kernel(const at::Tensor& first, const at::Tensor& second,
                                      int64_t levels, bool stereo) {
  const ArgumentChecker check("correlation_pyramid");
  const c10::SymInt places = check_second(check, second, levels, stereo);
  const c10::SymIntArrayRef sizes = first.sym_sizes();
  const size_t shared = stereo ? 3 : 2;
  check.require(
      sizes.size() == 4 && std::ranges::equal(sizes.slice(0, shared),
                                              second.sym_sizes().slice(0, shared), are_equal),
      "first", sizes, "have shape (B, C, H, W), and start like second, ",
      second.sym_sizes().slice(0, shared));
  check.same_dtype_and_device("first", first, "second", second);
  const c10::SymDimVector shape{sizes[0], sizes[2], sizes[3], places};
  check.result_fits("first, unless feature_lookup is used instead,", sizes, shape,
                    first.element_size(), first.device());
  at::Tensor pyramid = allocate(shape, first.scalar_type(), first);
  if (pyramid.is_meta()) return pyramid;
  write_scores(first, feature_pyramid_kernel(second, levels, stereo), pyramid);
  return pyramid;
}

// Made of differentiable operators. The scale comes before each product, which might overflow half.
struct CorrelationPyramidDerivative {
  static void setup_context(Context* ctx, const at::Tensor& /*pyramid*/, const at::Tensor& first,
                            const at::Tensor& second, int64_t levels, bool stereo) {
    ctx->save_for_backward({first, second});
    save_options(ctx, levels, stereo);
  }

  static Gradients backward(Context* ctx, const Gradients& grads) {
    const Gradients saved = ctx->get_saved_variables();
    const auto [levels, stereo] = saved_options<int64_t, bool>(ctx);
    const double scale = scale_for(saved[0].sym_size(1));
    const at::Tensor pixels = saved[0].permute({0, 2, 3, 1});
    const auto rows_of = [is_stereo = stereo](const at::Tensor& map) {
      return is_stereo ? map : map.flatten(1, 2);
    };
    const at::Tensor grad = rows_of(grads[0]);
    Gradients results(2);
    if (ctx->needs_input_grad(0)) {
      results[0] = grad.matmul(feature_pyramid(saved[1], levels, stereo).mul(scale))
                       .view_symint(pixels.sym_sizes())
                       .permute({0, 3, 1, 2});
    }
    if (ctx->needs_input_grad(1)) {
      results[1] = feature_pyramid_backward(grad.mT().matmul(rows_of(pixels).mul(scale)),
                                            size_of(saved[1], stereo), levels);
    }
    return results;
  }
};

}  // namespace

at::Tensor feature_pyramid_backward(const at::Tensor& grad, c10::SymIntArrayRef size,
                                    int64_t levels) {
  return call<feature_pyramid_backward>(grad, size, levels);
}

}  // namespace lookup_ops

template <>
Implementation<lookup_ops::feature_pyramid_backward> implementation() {
  return {.kernel = lookup_ops::feature_pyramid_backward_kernel,
          .autograd = differentiate<lookup_ops::feature_pyramid_backward,
                                    lookup_ops::FeaturePyramidSecondDerivative>};
}

at::Tensor feature_pyramid(const at::Tensor& second, int64_t levels, bool stereo) {
  return call<feature_pyramid>(second, levels, stereo);
}

template <>
Implementation<feature_pyramid> implementation() {
  return {.kernel = lookup_ops::feature_pyramid_kernel,
          .autograd = differentiate<feature_pyramid, lookup_ops::FeaturePyramidDerivative>};
}

at::Tensor correlation_pyramid(const at::Tensor& first, const at::Tensor& second, int64_t levels,
                               bool stereo) {
  return call<correlation_pyramid>(first, second, levels, stereo);
}

template <>
Implementation<correlation_pyramid> implementation() {
  return {.kernel = lookup_ops::correlation_pyramid_kernel,
          .autograd = differentiate<correlation_pyramid, lookup_ops::CorrelationPyramidDerivative>};
}

}  // namespace sceneops
