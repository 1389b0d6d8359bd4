// scatter_pillars and its backward operator, which are each other's derivative.

#include <ATen/ops/empty.h>

#include "ops/common/torch/autograd.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/operator.h"
#include "ops/common/torch/tensors.h"
#include "ops/voxel/checks.h"
#include "ops/voxel/kernels.h"
#include "ops/voxel/voxel.h"

namespace sceneops {
namespace voxel_ops {
namespace {

void check_pillar_coors(const ArgumentChecker& check, const at::Tensor& coors,
                        const c10::SymInt& batch_size) {
  const bool is_flat = coors.dim() == 2 && are_equal(coors.sym_size(1), kAxes + 1);
  check.require(is_flat || (coors.dim() == 3 && are_equal(coors.sym_size(0), batch_size) &&
                            are_equal(coors.sym_size(2), kAxes)),
                "coors", coors.sym_sizes(), "have shape (M, 4) as b, z, y, x, or (", batch_size,
                ", V, 3) as z, y, x");
  check_integers(check, coors);
}

// `coors` and `features` are contiguous.
CanvasParams canvas_params(const at::Tensor& coors, const at::Tensor& features,
                           const at::Tensor& canvas) {
  return {{matrix_of(coors), coors.size(-2), sizes_of(canvas)},
          matrix_of(features),
          accessor_of(canvas)};
}

at::Tensor scatter_pillars_kernel(const at::Tensor& features, const at::Tensor& coors,
                                  c10::SymInt batch_size, c10::SymInt height, c10::SymInt width,
                                  bool channels_last) {
  const ArgumentChecker check("scatter_pillars");
  const auto check_side = [&](std::string_view name, const c10::SymInt& size) {
    check.require(is_at_least(size, 0), name, size, "not be negative");
    check.require(is_at_most(size, INT32_MAX), name, size, "be at most ", INT32_MAX,
                  " for a canvas");
  };
  check_side("batch_size", batch_size);
  check_side("height", height);
  check_side("width", width);
  check_pillar_coors(check, coors, batch_size);
  check.require(features.dim() == coors.dim() && has_rows_of(features, coors), "features",
                features.sym_sizes(), "have a row for each of coors, ", coors.sym_sizes());
  check.floating("features", features);
  check.same_device("features", features, "coors", coors);
  const c10::SymDimVector shape{batch_size, features.sym_size(-1), height, width};
  check.result_fits("the canvas's batch_size, height and width",
                    c10::SymIntArrayRef({batch_size, height, width}), shape,
                    features.element_size(), features.device());

  at::Tensor canvas = at::empty_symint(
      shape, features.options(),
      channels_last ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::Contiguous);
  if (features.is_meta()) return canvas;
  if (canvas.numel() == 0 || features.numel() == 0) return canvas.zero_();
  on_device(canvas.device(), [&](auto device) {
    write_canvas(device, canvas_params(coors.contiguous(), features.contiguous(), canvas));
  });
  return canvas;
}

at::Tensor pillars_backward_kernel(const at::Tensor& grad, const at::Tensor& coors) {
  const ArgumentChecker check("_scatter_pillars_backward");
  check.feature_map("grad", grad);
  check_pillar_coors(check, coors, grad.sym_size(0));
  check.same_device("grad", grad, "coors", coors);

  c10::SymDimVector shape(coors.sym_sizes());
  shape.back() = grad.sym_size(1);
  at::Tensor grad_features = allocate(shape, grad.scalar_type(), grad);
  if (grad.is_meta()) return grad_features;
  if (grad.numel() == 0 || grad_features.numel() == 0) return grad_features.zero_();
  on_device(grad.device(), [&](auto device) {
    read_canvas(device, canvas_params(coors.contiguous(), grad_features, grad));
  });
  return grad_features;
}

// Serves both operators.
struct CanvasDerivative {
  static void setup_context(Context* ctx, const at::Tensor& /*result*/, const at::Tensor& values,
                            const at::Tensor& coors, const auto&... /*options*/) {
    ctx->save_for_backward({coors});
    ctx->saved_data["shape"] = values.sym_sizes();
  }

  static Gradients backward(Context* ctx, const Gradients& grads) {
    const at::Tensor& grad = grads[0];
    const at::Tensor coors = ctx->get_saved_variables()[0];
    if (grad.dim() == 4) return {_scatter_pillars_backward(grad, coors)};
    const std::vector<c10::SymInt> shape = ctx->saved_data["shape"].toSymIntVector();
    return {scatter_pillars(grad, coors, shape[0], shape[2], shape[3])};
  }
};

}  // namespace
}  // namespace voxel_ops

at::Tensor scatter_pillars(const at::Tensor& features, const at::Tensor& coors,
                           c10::SymInt batch_size, c10::SymInt height, c10::SymInt width,
                           bool channels_last) {
  return call<scatter_pillars>(features, coors, batch_size, height, width, channels_last);
}

template <>
Implementation<scatter_pillars> implementation() {
  return {.kernel = voxel_ops::scatter_pillars_kernel,
          .autograd = differentiate<scatter_pillars, voxel_ops::CanvasDerivative>};
}

at::Tensor _scatter_pillars_backward(const at::Tensor& grad, const at::Tensor& coors) {
  return call<_scatter_pillars_backward>(grad, coors);
}

template <>
Implementation<_scatter_pillars_backward> implementation() {
  return {.kernel = voxel_ops::pillars_backward_kernel,
          .autograd = differentiate<_scatter_pillars_backward, voxel_ops::CanvasDerivative>};
}

}  // namespace sceneops
