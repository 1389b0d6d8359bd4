// The operators as the dispatcher calls them: check, settle the empty cases, run the kernels.
// On Meta they stop after the check.

#pragma once

#include <ATen/core/Tensor.h>

#include "ops/common/tensor_maps.h"
#include "ops/roi_align/checks.h"
#include "ops/roi_align/kernels.h"
#include "ops/roi_align/roi_align.h"

namespace sceneops::roi_align_ops {

template <c10::DeviceType kDevice>
class Operators {
 public:
  static at::Tensor forward(const at::Tensor& input, const at::Tensor& rois, double spatial_scale,
                            c10::SymInt pooled_height, c10::SymInt pooled_width,
                            int64_t sampling_ratio, bool aligned) {
    const Options options{spatial_scale, pooled_height, pooled_width, sampling_ratio, aligned};
    at::Tensor output = check_forward("roi_align", input, rois, options, input.element_size());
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

  static RoiMaxima maximum(const at::Tensor& input, const at::Tensor& rois, double spatial_scale,
                           c10::SymInt pooled_height, c10::SymInt pooled_width,
                           int64_t sampling_ratio, bool aligned) {
    const Options options{spatial_scale, pooled_height, pooled_width, sampling_ratio, aligned};
    const auto bin_bytes =
        static_cast<int64_t>(3 * c10::elementSize(wide_type(input)) + sizeof(int64_t));
    const at::Tensor output = check_forward("roi_align_max", input, rois, options, bin_bytes);
    const at::Tensor pixels = allocate(output.sym_sizes(), at::kLong, input);
    c10::SymDimVector pairs(output.sym_sizes());
    pairs.emplace_back(2);
    const at::Tensor fractions = allocate(pairs, wide_type(input), input);
    if constexpr (kComputes) {
      if (input.numel() == 0 || output.numel() == 0) {
        return {output.zero_(), pixels.fill_(-1), fractions.zero_()};
      }
      const at::Tensor maps = widened(input);
      const at::Tensor rows = packed_wide(rois);
      const Scratch maxima(output, maps.scalar_type(), at::MemoryFormat::Contiguous);
      Device::maximum(input.device(), scalar_of(maps),
                      {pooling_of(input, output, options), maps_of(maps), rows.const_data_ptr(),
                       maxima.tensor().mutable_data_ptr(), pixels.mutable_data_ptr<int64_t>(),
                       fractions.mutable_data_ptr()});
      maxima.deliver();
    }
    return {output, pixels, fractions};
  }

 private:
  using Device = Kernels<kDevice>;
  static constexpr bool kComputes = kDevice != c10::DeviceType::Meta;
};

}  // namespace sceneops::roi_align_ops
