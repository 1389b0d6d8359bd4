// The public functions go through the dispatcher, so C++ callers get autograd, autocast and
// tracing.

#include "ops/roi_align/roi_align.h"

#include <utility>

#include "ops/common/find_operator.h"

namespace sceneops {

at::Tensor roi_align(const at::Tensor& input, const at::Tensor& rois, double spatial_scale,
                     c10::SymInt pooled_height, c10::SymInt pooled_width, int64_t sampling_ratio,
                     bool aligned) {
  static const auto op = find_operator("sceneops::roi_align", roi_align);
  return op.call(input, rois, spatial_scale, std::move(pooled_height), std::move(pooled_width),
                 sampling_ratio, aligned);
}

at::Tensor roi_align_max(const at::Tensor& input, const at::Tensor& rois, double spatial_scale,
                         c10::SymInt pooled_height, c10::SymInt pooled_width,
                         int64_t sampling_ratio, bool aligned) {
  static const auto op = find_operator("sceneops::roi_align_max", roi_align_max);
  return op.call(input, rois, spatial_scale, std::move(pooled_height), std::move(pooled_width),
                 sampling_ratio, aligned);
}

RoiMaxima _roi_align_max(const at::Tensor& input, const at::Tensor& rois, double spatial_scale,
                         c10::SymInt pooled_height, c10::SymInt pooled_width,
                         int64_t sampling_ratio, bool aligned) {
  static const auto op = find_operator("sceneops::_roi_align_max", _roi_align_max);
  return op.call(input, rois, spatial_scale, std::move(pooled_height), std::move(pooled_width),
                 sampling_ratio, aligned);
}

at::Tensor _roi_align_backward(const at::Tensor& grad, const at::Tensor& rois, double spatial_scale,
                               c10::SymInt pooled_height, c10::SymInt pooled_width,
                               c10::SymInt batch_size, c10::SymInt channels, c10::SymInt height,
                               c10::SymInt width, int64_t sampling_ratio, bool aligned) {
  static const auto op = find_operator("sceneops::_roi_align_backward", _roi_align_backward);
  return op.call(grad, rois, spatial_scale, std::move(pooled_height), std::move(pooled_width),
                 std::move(batch_size), std::move(channels), std::move(height), std::move(width),
                 sampling_ratio, aligned);
}

}  // namespace sceneops
