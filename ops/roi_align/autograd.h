// The operators with their derivatives attached. Both are linear in their first argument, and each
// is the other's derivative, so they can be differentiated any number of times. Rois get no
// gradient.

#pragma once

#include <torch/csrc/autograd/custom_function.h>

#include <tuple>
#include <vector>

#include "ops/roi_align/roi_align.h"

namespace sceneops::roi_align_ops::autograd {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

enum class Direction : uint8_t { kPool, kSpread };

// Either operator. It keeps the rois and the sizes, but neither its argument nor its result.
struct RoiAlignFunction : torch::autograd::Function<RoiAlignFunction> {
  // spatial_scale, sampling_ratio, aligned.
  using Sampling = std::tuple<double, int64_t, bool>;

  // `sizes` are the pooled height and width, then for kSpread the shape of the result.
  static at::Tensor forward(AutogradContext* ctx, const at::Tensor& values, const at::Tensor& rois,
                            Direction direction, const std::vector<c10::SymInt>& sizes,
                            const Sampling& sampling) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    ctx->save_for_backward({rois});
    ctx->saved_data["pooled"] = direction == Direction::kPool;
    ctx->saved_data["shape"] = values.sym_sizes();
    ctx->saved_data["sampling"] = sampling;
    const auto& [scale, ratio, aligned] = sampling;
    if (direction == Direction::kPool) {
      return roi_align(values, rois, scale, sizes[0], sizes[1], ratio, aligned);
    }
    return _roi_align_backward(values, rois, scale, sizes[0], sizes[1], sizes[2], sizes[3],
                               sizes[4], sizes[5], ratio, aligned);
  }

  static variable_list backward(AutogradContext* ctx, const variable_list& grads) {
    constexpr size_t kArguments = 5;
    variable_list gradients(kArguments);
    if (!ctx->needs_input_grad(0)) return gradients;

    const at::Tensor& grad = grads[0];
    const at::Tensor rois = ctx->get_saved_variables()[0].detach();
    const std::vector<c10::SymInt> shape = ctx->saved_data["shape"].toSymIntVector();
    const auto [scale, ratio, aligned] = ctx->saved_data["sampling"].to<Sampling>();
    gradients[0] = ctx->saved_data["pooled"].toBool()
                       ? _roi_align_backward(grad, rois, scale, grad.sym_size(2), grad.sym_size(3),
                                             shape[0], shape[1], shape[2], shape[3], ratio, aligned)
                       : roi_align(grad, rois, scale, shape[2], shape[3], ratio, aligned);
    return gradients;
  }
};

inline at::Tensor forward(const at::Tensor& input, const at::Tensor& rois, double spatial_scale,
                          c10::SymInt pooled_height, c10::SymInt pooled_width,
                          int64_t sampling_ratio, bool aligned) {
  const std::vector sizes{pooled_height, pooled_width};
  const RoiAlignFunction::Sampling sampling{spatial_scale, sampling_ratio, aligned};
  return RoiAlignFunction::apply(input, rois, Direction::kPool, sizes, sampling);
}

inline at::Tensor backward(const at::Tensor& grad, const at::Tensor& rois, double spatial_scale,
                           c10::SymInt pooled_height, c10::SymInt pooled_width,
                           c10::SymInt batch_size, c10::SymInt channels, c10::SymInt height,
                           c10::SymInt width, int64_t sampling_ratio, bool aligned) {
  const std::vector sizes{pooled_height, pooled_width, batch_size, channels, height, width};
  const RoiAlignFunction::Sampling sampling{spatial_scale, sampling_ratio, aligned};
  return RoiAlignFunction::apply(grad, rois, Direction::kSpread, sizes, sampling);
}

}  // namespace sceneops::roi_align_ops::autograd
