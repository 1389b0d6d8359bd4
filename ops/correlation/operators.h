// The operators as the dispatcher calls them: check, settle the empty cases, run the kernels.
// On Meta they stop after the check.

#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "ops/common/torch/tensors.h"
#include "ops/correlation/checks.h"
#include "ops/correlation/correlation.h"
#include "ops/correlation/kernels.h"
#include "ops/correlation/route.h"

namespace sceneops::correlation_ops {

template <c10::DeviceType kDevice>
class Operators {
 public:
  static at::Tensor correlation(const at::Tensor& input1, const at::Tensor& input2,
                                at::IntArrayRef kernel_size, at::IntArrayRef patch_size,
                                at::IntArrayRef stride, at::IntArrayRef padding,
                                at::IntArrayRef dilation, at::IntArrayRef dilation_patch) {
    const CorrelationOptions options{kernel_size, patch_size, stride,
                                     padding,     dilation,   dilation_patch};
    at::Tensor output = check_correlation(input1, input2, options);
    if constexpr (kComputes) {
      if (input1.numel() == 0) return output.zero_();
      correlate(geometry_of(input1, options), input1, input2, output);
    }
    return output;
  }

  static GradientPair correlation_backward(const at::Tensor& grad, const at::Tensor& input1,
                                           const at::Tensor& input2, at::IntArrayRef kernel_size,
                                           at::IntArrayRef patch_size, at::IntArrayRef stride,
                                           at::IntArrayRef padding, at::IntArrayRef dilation,
                                           at::IntArrayRef dilation_patch,
                                           GradientMask output_mask) {
    const CorrelationOptions options{kernel_size, patch_size, stride,
                                     padding,     dilation,   dilation_patch};
    const Gradients gradients =
        check_correlation_backward(grad, input1, input2, options, output_mask);
    if constexpr (kComputes) {
      if (has_work(input1, output_mask)) {
        correlate_backward(geometry_of(input1, options), grad, input1, input2, gradients);
      }
    }
    return as_pair(gradients, input1, input2);
  }

  static at::Tensor cost_volume(const at::Tensor& input1, const at::Tensor& input2, int64_t radius,
                                int64_t step, bool normalize, double negative_slope) {
    const CostVolumeOptions options{radius, step, normalize, negative_slope};
    at::Tensor output = check_cost_volume(input1, input2, options);
    if constexpr (kComputes) {
      if (input1.numel() == 0) return output.zero_();
      Device::stencil_forward(stencil_of(input1, options), epilogue_of(input1, options), input1,
                              input2, output);
    }
    return output;
  }

  static GradientPair cost_volume_backward(const at::Tensor& grad, const at::Tensor& input1,
                                           const at::Tensor& input2,
                                           const std::optional<at::Tensor>& output, int64_t radius,
                                           int64_t step, bool normalize, double negative_slope,
                                           GradientMask output_mask) {
    const CostVolumeOptions options{radius, step, normalize, negative_slope};
    const Gradients gradients =
        check_cost_volume_backward(grad, input1, input2, output, options, output_mask);
    if constexpr (kComputes) {
      if (has_work(input1, output_mask)) {
        at::Tensor signs;
        if (negative_slope < 0) {  // It made every output positive.
          signs = cost_volume(input1, input2, radius, step, normalize, 1);
        } else if (negative_slope != 1) {
          signs = output->contiguous();
        }
        Device::stencil_backward(stencil_of(input1, options), epilogue_of(input1, options),
                                 with_contiguous_images(grad), signs, input1, input2, gradients);
      }
    }
    return as_pair(gradients, input1, input2);
  }

  static at::Tensor warp(const at::Tensor& input, const at::Tensor& flow, double flow_scale,
                         double mask_threshold) {
    at::Tensor output = check_warp(input, flow, flow_scale, mask_threshold);
    if constexpr (kComputes) {
      if (input.numel() > 0)
        Device::warp_forward({flow_scale, mask_threshold}, input, flow, output);
    }
    return output;
  }

  static GradientPair warp_backward(const at::Tensor& grad, const at::Tensor& input,
                                    const at::Tensor& flow, double flow_scale,
                                    double mask_threshold, GradientMask output_mask) {
    const Gradients gradients =
        check_warp_backward(grad, input, flow, flow_scale, mask_threshold, output_mask);
    if constexpr (kComputes) {
      if (has_work(input, output_mask)) {
        Device::warp_backward({flow_scale, mask_threshold}, grad, input, flow, gradients);
      } else if (output_mask[1]) {
        gradients[1].zero_();  // With no channels the flow still has pixels.
      }
    }
    return as_pair(gradients, input, flow);
  }

 private:
  using Device = Kernels<kDevice>;
  static constexpr bool kComputes = kDevice != c10::DeviceType::Meta;

  static bool has_work(const at::Tensor& input, GradientMask output_mask) {
    return input.numel() > 0 && (output_mask[0] || output_mask[1]);
  }

  static GradientPair as_pair(const Gradients& gradients, const at::Tensor& first,
                              const at::Tensor& second) {
    return {gradients[0].defined() ? gradients[0] : first.new_empty({0}),
            gradients[1].defined() ? gradients[1] : second.new_empty({0})};
  }

  // The gradient of a concatenation arrives as a slice of channels, which needs no copy.
  static at::Tensor with_contiguous_images(const at::Tensor& grad) {
    return grad.is_contiguous() || grad.select(0, 0).is_contiguous() ? grad : grad.contiguous();
  }

  static at::Tensor empty_planes(const Stencil& stencil, const at::Tensor& input) {
    return input.new_empty({stencil.images, stencil.shifts(), stencil.height, stencil.width},
                           input.options().dtype(opmath_type(input)));
  }

  static void correlate(const Geometry& geometry, const at::Tensor& input1,
                        const at::Tensor& input2, const at::Tensor& output) {
    const Route route = choose_route(geometry, kDevice == c10::DeviceType::CPU);
    if (route == Route::kStencil) {
      return Device::stencil_forward(geometry.stencil, {}, input1, input2, output);
    }
    const OutputBuffer sums(output, opmath_type(output), at::MemoryFormat::Contiguous);
    if (route == Route::kWindowedStencil) {
      const at::Tensor planes = empty_planes(geometry.stencil, input1);
      Device::stencil_forward(geometry.stencil, {}, to_opmath(input1), to_opmath(input2), planes);
      Device::sum_windows(geometry, planes, sums.tensor());
    } else {
      Device::direct_forward(geometry, input1, input2, sums.tensor());
    }
    sums.copy_back();
  }

  static void correlate_backward(const Geometry& geometry, const at::Tensor& grad,
                                 const at::Tensor& input1, const at::Tensor& input2,
                                 const Gradients& gradients) {
    const Route route = choose_route(geometry, kDevice == c10::DeviceType::CPU);
    if (route == Route::kStencil) {
      return Device::stencil_backward(geometry.stencil, {},
                                      with_contiguous_images(grad).flatten(1, 2), {}, input1,
                                      input2, gradients);
    }
    if (route == Route::kDirect) {
      return Device::direct_backward(geometry, contiguous_opmath(grad), input1, input2, gradients);
    }
    const OutputBuffer first(gradients[0]);
    const OutputBuffer second(gradients[1]);
    windowed_backward(geometry, contiguous_opmath(grad), to_opmath(input1), to_opmath(input2),
                      {first.tensor(), second.tensor()});
    first.copy_back();
    second.copy_back();
  }

  static void windowed_backward(const Geometry& geometry, const at::Tensor& grad,
                                const at::Tensor& input1, const at::Tensor& input2,
                                const Gradients& gradients) {
    const at::Tensor planes = empty_planes(geometry.stencil, input1);
    Device::spread_windows(geometry, grad, planes);
    if (windows_cover_image(geometry)) {
      return Device::stencil_backward(geometry.stencil, {}, planes, {}, input1, input2, gradients);
    }
    // A pixel in no window has weight zero, but zero times an infinite feature is not nothing.
    const at::Tensor skipped = pixels_in_no_window(geometry, input1);
    Device::stencil_backward(geometry.stencil, {}, planes, {}, input1.masked_fill(skipped, 0),
                             input2, gradients);
    if (gradients[0].defined()) gradients[0].masked_fill_(skipped, 0);
  }

  static at::Tensor pixels_in_no_window(Geometry geometry, const at::Tensor& input) {
    geometry.stencil = {1, 1, geometry.stencil.height, geometry.stencil.width, {}, {}};
    const at::Tensor counts = empty_planes(geometry.stencil, input);
    Device::spread_windows(geometry, input.new_ones({geometry.windows()}), counts);
    return counts.eq(0);
  }
};

}  // namespace sceneops::correlation_ops
