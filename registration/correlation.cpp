// The correlation family's schemas and dispatch entries. Saved models leave default arguments out,
// so a default here is part of the file format.

#include "ops/correlation/correlation.h"

#include <torch/library.h>

#include "ops/correlation/autograd.h"
#include "ops/correlation/operators.h"
#include "registration/autocast.h"
#include "registration/devices.h"
#include "registration/schemas.h"

namespace sceneops::correlation_ops {
namespace {

template <c10::DeviceType kDevice>
void register_device(torch::Library& m) {
  using Device = Operators<kDevice>;
  m.impl("correlation", &Device::correlation);
  m.impl("cost_volume", &Device::cost_volume);
  m.impl("warp", &Device::warp);
  m.impl("_correlation_backward", &Device::correlation_backward);
  m.impl("_cost_volume_backward", &Device::cost_volume_backward);
  m.impl("_warp_backward", &Device::warp_backward);
}

// Features take the low type; flow is a position, and keeps float32.
template <c10::DeviceType kDevice>
struct Autocast {
  static at::Tensor correlation(const at::Tensor& input1, const at::Tensor& input2,
                                at::IntArrayRef kernel_size, at::IntArrayRef patch_size,
                                at::IntArrayRef stride, at::IntArrayRef padding,
                                at::IntArrayRef dilation, at::IntArrayRef dilation_patch) {
    const Autocaster<kDevice> cast;
    return sceneops::correlation(cast.to_low(input1), cast.to_low(input2), kernel_size, patch_size,
                                 stride, padding, dilation, dilation_patch);
  }

  static at::Tensor cost_volume(const at::Tensor& input1, const at::Tensor& input2, int64_t radius,
                                int64_t step, bool normalize, double negative_slope) {
    const Autocaster<kDevice> cast;
    return sceneops::cost_volume(cast.to_low(input1), cast.to_low(input2), radius, step, normalize,
                                 negative_slope);
  }

  static at::Tensor warp(const at::Tensor& input, const at::Tensor& flow, double flow_scale,
                         double mask_threshold) {
    const Autocaster<kDevice> cast;
    return sceneops::warp(cast.to_low(input), cast.to_float32(flow), flow_scale, mask_threshold);
  }
};

template <c10::DeviceType kDevice>
void register_autocast(torch::Library& m) {
  m.impl("correlation", &Autocast<kDevice>::correlation);
  m.impl("cost_volume", &Autocast<kDevice>::cost_volume);
  m.impl("warp", &Autocast<kDevice>::warp);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(sceneops, m) {
  m.def(
      "correlation(Tensor input1, Tensor input2, int[2] kernel_size=1, int[2] patch_size=1, "
      "int[2] stride=1, int[2] padding=0, int[2] dilation=1, int[2] dilation_patch=1) -> Tensor",
      kCompilable);
  m.def(
      "cost_volume(Tensor input1, Tensor input2, int radius=4, int step=1, bool normalize=True, "
      "float negative_slope=1.0) -> Tensor",
      kCompilable);
  m.def(
      "warp(Tensor input, Tensor flow, float flow_scale=1.0, float mask_threshold=0.9999) "
      "-> Tensor",
      kCompilable);
  m.def(
      "_correlation_backward(Tensor grad, Tensor input1, Tensor input2, int[2] kernel_size, "
      "int[2] patch_size, int[2] stride, int[2] padding, int[2] dilation, int[2] dilation_patch, "
      "bool[2] output_mask) -> (Tensor, Tensor)",
      kCompilable);
  m.def(
      "_cost_volume_backward(Tensor grad, Tensor input1, Tensor input2, Tensor? output, "
      "int radius, int step, bool normalize, float negative_slope, bool[2] output_mask) "
      "-> (Tensor, Tensor)",
      kCompilable);
  m.def(
      "_warp_backward(Tensor grad, Tensor input, Tensor flow, float flow_scale, "
      "float mask_threshold, bool[2] output_mask) -> (Tensor, Tensor)",
      kCompilable);
}

TORCH_LIBRARY_IMPL(sceneops, Autograd, m) {
  m.impl("correlation", &autograd::correlation);
  m.impl("cost_volume", &autograd::cost_volume);
  m.impl("warp", &autograd::warp);
  m.impl("_correlation_backward", &autograd::correlation_backward);
  m.impl("_cost_volume_backward", &autograd::cost_volume_backward);
  m.impl("_warp_backward", &autograd::warp_backward);
}

SCENEOPS_REGISTER_DEVICES(register_device)
SCENEOPS_REGISTER_AUTOCAST(register_autocast)

}  // namespace sceneops::correlation_ops
