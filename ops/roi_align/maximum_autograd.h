// Max pooling with its derivative attached. The samples count as fixed, and the backward pass is
// made of torch's operators, so it can be differentiated any number of times.

#pragma once

#include <ATen/ops/rsub.h>
#include <torch/csrc/autograd/custom_function.h>

#include <vector>

#include "ops/common/derivatives.h"
#include "ops/common/tensor_maps.h"
#include "ops/roi_align/roi_align.h"

namespace sceneops::roi_align_ops::autograd {

struct MaximumFunction : torch::autograd::Function<MaximumFunction> {
  using Context = torch::autograd::AutogradContext;
  using Tensors = torch::autograd::variable_list;

  // run() returns the operator's results.
  template <class Run>
  static Tensors forward(Context* ctx, const at::Tensor& input, const Run& run) {
    const auto [output, pixels, fractions] = without_autograd(run);
    ctx->save_for_backward({pixels, fractions});
    ctx->saved_data["shape"] = input.sym_sizes();
    ctx->mark_non_differentiable({fractions});
    ctx->set_materialize_grads(false);
    return {output, pixels, fractions};
  }

  static Tensors backward(Context* ctx, const Tensors& grads) {
    if (!grads[0].defined()) return Tensors(2);
    const Tensors saved = ctx->get_saved_variables();
    const std::vector<c10::SymInt> shape = ctx->saved_data["shape"].toSymIntVector();
    const at::Tensor grad = widened(grads[0]).flatten();
    // What has no weight goes to a first element, which is cut off again.
    const at::Tensor corners = saved[0].flatten().add(1);
    const at::Tensor down = saved[1].select(-1, 0).flatten();
    const at::Tensor right = saved[1].select(-1, 1).flatten();
    at::Tensor sums = grad.new_zeros_symint({shape[0] * shape[1] * shape[2] * shape[3] + 1});
    for (const int64_t dy : {0, 1}) {
      for (const int64_t dx : {0, 1}) {
        const at::Tensor weights =
            (dy == 1 ? down : at::rsub(down, 1)).mul(dx == 1 ? right : at::rsub(right, 1));
        const at::Tensor places =
            corners.add(c10::Scalar(shape[3] * dy + dx)).masked_fill(weights.eq(0), 0);
        sums = sums.scatter_add(0, places, grad.mul(weights));
      }
    }
    return {sums.slice(0, 1).view_symint(shape).to(grads[0].scalar_type()), at::Tensor()};
  }
};

inline RoiMaxima maximum(const at::Tensor& input, const at::Tensor& rois, double spatial_scale,
                         c10::SymInt pooled_height, c10::SymInt pooled_width,
                         int64_t sampling_ratio, bool aligned) {
  const auto run = [&] {
    return _roi_align_max(input, rois, spatial_scale, pooled_height, pooled_width, sampling_ratio,
                          aligned);
  };
  if (!needs_derivative(input)) return without_autograd(run);
  const MaximumFunction::Tensors results = MaximumFunction::apply(input, run);
  return {results[0], results[1], results[2]};
}

}  // namespace sceneops::roi_align_ops::autograd
