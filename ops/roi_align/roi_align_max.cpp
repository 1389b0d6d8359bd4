// roi_align_max, and the operator beneath it that also says where each maximum lies.

#include <ATen/ops/rsub.h>

#include "ops/common/torch/autograd.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/operator.h"
#include "ops/common/torch/tensors.h"
#include "ops/roi_align/checks.h"
#include "ops/roi_align/kernels.h"
#include "ops/roi_align/roi_align.h"

namespace sceneops {
namespace roi_align_ops {
namespace {

RoiMaxima max_kernel(const at::Tensor& input, const at::Tensor& rois, double spatial_scale,
                     c10::SymInt pooled_height, c10::SymInt pooled_width, int64_t sampling_ratio,
                     bool aligned) {
  const Options options{spatial_scale, pooled_height, pooled_width, sampling_ratio, aligned};
  const auto bin_bytes =
      static_cast<int64_t>(3 * c10::elementSize(opmath_type(input)) + sizeof(int64_t));
  c10::SymDimVector shape = check_forward("roi_align_max", input, rois, options, bin_bytes);
  const at::Tensor output = allocate(shape, input.scalar_type(), input);
  const at::Tensor pixels = allocate(shape, at::kLong, input);
  shape.emplace_back(2);
  const at::Tensor fractions = allocate(shape, opmath_type(input), input);
  if (input.is_meta()) return {output, pixels, fractions};
  if (input.numel() == 0 || output.numel() == 0) {
    return {output.zero_(), pixels.fill_(-1), fractions.zero_()};
  }

  const at::Tensor values = to_opmath(input);
  const at::Tensor boxes = contiguous_opmath(rois);
  const OutputBuffer maxima(output, values.scalar_type());
  const MaxParams params{pooling_of(input, output, options),
                         dtype_of(values),
                         accessor_of(values),
                         boxes.const_data_ptr(),
                         maxima.tensor().mutable_data_ptr(),
                         pixels.mutable_data_ptr<int64_t>(),
                         fractions.mutable_data_ptr()};
  on_device(input.device(), [&](auto device) { pool_max(device, params); });
  maxima.copy_back();
  return {output, pixels, fractions};
}

// The samples count as fixed. The backward pass is made of torch's operators, so it can be
// differentiated any number of times.
struct MaxDerivative {
  static void setup_context(Context* ctx, const RoiMaxima& result, const at::Tensor& input,
                            const auto&... /*rest*/) {
    const auto& [output, pixels, fractions] = result;
    ctx->save_for_backward({pixels, fractions});
    ctx->saved_data["shape"] = input.sym_sizes();
    ctx->mark_non_differentiable({fractions});
    ctx->set_materialize_grads(false);
  }

  static Gradients backward(Context* ctx, const Gradients& grads) {
    if (!grads[0].defined()) return {};
    const auto saved = ctx->get_saved_variables();
    const std::vector<c10::SymInt> shape = ctx->saved_data["shape"].toSymIntVector();
    const at::Tensor grad = to_opmath(grads[0]).flatten();
    // Terms with no weight go to an extra first element, which is cut off again.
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
    return {sums.slice(0, 1).view_symint(shape).to(grads[0].scalar_type())};
  }
};

// The rois have no derivative, so they alone are no reason to record a call.
RoiMaxima max_autograd(const at::Tensor& input, const at::Tensor& rois, auto... options) {
  if (needs_derivative(input))
    return differentiate<_roi_align_max, MaxDerivative>(input, rois, options...);
  return without_autograd([&] { return _roi_align_max(input, rois, options...); });
}

}  // namespace
}  // namespace roi_align_ops

at::Tensor roi_align_max(const at::Tensor& input, const at::Tensor& rois, double spatial_scale,
                         c10::SymInt pooled_height, c10::SymInt pooled_width,
                         int64_t sampling_ratio, bool aligned) {
  return call<roi_align_max>(input, rois, spatial_scale, pooled_height, pooled_width,
                             sampling_ratio, aligned);
}

template <>
Implementation<roi_align_max> implementation() {
  return {
      .composite_implicit = [](const at::Tensor& input, const at::Tensor& rois, auto... options) {
        return std::get<0>(_roi_align_max(input, rois, options...));
      }};
}

RoiMaxima _roi_align_max(const at::Tensor& input, const at::Tensor& rois, double spatial_scale,
                         c10::SymInt pooled_height, c10::SymInt pooled_width,
                         int64_t sampling_ratio, bool aligned) {
  return call<_roi_align_max>(input, rois, spatial_scale, pooled_height, pooled_width,
                              sampling_ratio, aligned);
}

template <>
Implementation<_roi_align_max> implementation() {
  return {.kernel = roi_align_ops::max_kernel, .autograd = roi_align_ops::max_autograd};
}

}  // namespace sceneops
