// The roi_align family's schemas and dispatch entries. Those of the mean are torchvision's, so that
// a saved model needs only the namespace changed.

#include "ops/roi_align/roi_align.h"

#include <torch/library.h>

#include "ops/roi_align/autograd.h"
#include "ops/roi_align/maximum_autograd.h"
#include "ops/roi_align/operators.h"
#include "registration/autocast.h"
#include "registration/devices.h"
#include "registration/schemas.h"

namespace sceneops::roi_align_ops {
namespace {

template <c10::DeviceType kDevice>
void register_device(torch::Library& m) {
  m.impl("roi_align", &Operators<kDevice>::forward);
  m.impl("_roi_align_backward", &Operators<kDevice>::backward);
  m.impl("_roi_align_max", &Operators<kDevice>::maximum);
}

at::Tensor maxima_alone(const at::Tensor& input, const at::Tensor& rois, double spatial_scale,
                        c10::SymInt pooled_height, c10::SymInt pooled_width, int64_t sampling_ratio,
                        bool aligned) {
  return std::get<0>(_roi_align_max(input, rois, spatial_scale, pooled_height, pooled_width,
                                    sampling_ratio, aligned));
}

// The input keeps its dtype: half types are summed in float32 without a cast.
template <c10::DeviceType kDevice, auto kPool>
auto autocast_forward(const at::Tensor& input, const at::Tensor& rois, double spatial_scale,
                      c10::SymInt pooled_height, c10::SymInt pooled_width, int64_t sampling_ratio,
                      bool aligned) {
  const Autocaster<kDevice> cast;
  return kPool(input, cast.to_float32(rois), spatial_scale, pooled_height, pooled_width,
               sampling_ratio, aligned);
}

template <c10::DeviceType kDevice>
void register_autocast(torch::Library& m) {
  m.impl("roi_align", &autocast_forward<kDevice, roi_align>);
  m.impl("_roi_align_max", &autocast_forward<kDevice, _roi_align_max>);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(sceneops, m) {
  m.def(
      "roi_align(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, "
      "SymInt pooled_width, int sampling_ratio, bool aligned) -> Tensor",
      kCompilable);
  m.def(
      "_roi_align_backward(Tensor grad, Tensor rois, float spatial_scale, SymInt pooled_height, "
      "SymInt pooled_width, SymInt batch_size, SymInt channels, SymInt height, SymInt width, "
      "int sampling_ratio, bool aligned) -> Tensor",
      kCompilable);
  m.def(
      "roi_align_max(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, "
      "SymInt pooled_width, int sampling_ratio, bool aligned) -> Tensor",
      &maxima_alone, kCompilable);
  m.def(
      "_roi_align_max(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, "
      "SymInt pooled_width, int sampling_ratio, bool aligned) "
      "-> (Tensor output, Tensor pixels, Tensor fractions)",
      kCompilable);
}

TORCH_LIBRARY_IMPL(sceneops, Autograd, m) {
  m.impl("roi_align", &autograd::forward);
  m.impl("_roi_align_backward", &autograd::backward);
  m.impl("_roi_align_max", &autograd::maximum);
}

SCENEOPS_REGISTER_DEVICES(register_device)
SCENEOPS_REGISTER_AUTOCAST(register_autocast)

}  // namespace sceneops::roi_align_ops
