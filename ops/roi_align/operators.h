// The operators as the dispatcher calls them: check, settle the empty cases, run the kernels.
// On Meta they stop after the check.

#pragma once

#include <ATen/core/Tensor.h>

#include "ops/common/tensor_maps.h"
#include "ops/roi_align/checks.h"
#include "ops/roi_align/kernels.h"

namespace sceneops::roi_align_ops {

template <c10::DeviceType kDevice>
class Operators {
 public:
  static at::Tensor forward(const at::Tensor& input, const at::Tensor& rois, double spatial_scale,
                            c10::SymInt pooled_height, c10::SymInt pooled_width,
                            int64_t sampling_ratio, bool aligned) {
    const Options options{spatial_scale, pooled_height, pooled_width, sampling_ratio, aligned};
    at::Tensor output = check_forward(input, rois, options);
    if constexpr (kComputes) {
      if (input.numel() == 0 || output.numel() == 0) return output.zero_();
      Device::forward(pooling_of(input, output, options), input, packed_wide(rois), output);
    }
    return output;
  }

  static at::Tensor backward(const at::Tensor& grad, const at::Tensor& rois, double spatial_scale,
                             c10::SymInt pooled_height, c10::SymInt pooled_width,
                             c10::SymInt batch_size, c10::SymInt channels, c10::SymInt height,
                             c10::SymInt width, int64_t sampling_ratio, bool aligned) {
    const Options options{spatial_scale, pooled_height, pooled_width, sampling_ratio, aligned};
    at::Tensor grad_input =
        check_backward(grad, rois, options, {batch_size, channels, height, width});
    if constexpr (kComputes) {
      if (grad.numel() == 0 || grad_input.numel() == 0) return grad_input.zero_();
      Device::backward(pooling_of(grad_input, grad, options), grad, packed_wide(rois), grad_input);
    }
    return grad_input;
  }

 private:
  using Device = Kernels<kDevice>;
  static constexpr bool kComputes = kDevice != c10::DeviceType::Meta;
};

}  // namespace sceneops::roi_align_ops
