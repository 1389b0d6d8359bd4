#include "ops/correlation/options.h"

#include <algorithm>

namespace sceneops::correlation_ops {
namespace {

// Steps of the image's size or more all leave the image, and a lone shift has no step.
Shifts shifts_within(int64_t size, int64_t count, int64_t step) {
  const int64_t effective_step = count == 1 ? 1 : std::min(step, std::max<int64_t>(size, 1));
  return {static_cast<int>(count), static_cast<int>(effective_step)};
}

Stencil make_stencil(const at::Tensor& input, at::IntArrayRef counts, at::IntArrayRef steps) {
  return {input.size(0),
          static_cast<int>(input.size(1)),
          static_cast<int>(input.size(2)),
          static_cast<int>(input.size(3)),
          shifts_within(input.size(2), counts.front(), steps.front()),
          shifts_within(input.size(3), counts.back(), steps.back())};
}

Windows make_windows(const at::Tensor& input, const CorrelationOptions& options, int axis) {
  return {static_cast<int>(along(options.kernel_size, axis)),
          static_cast<int>(along(options.stride, axis)),
          static_cast<int>(along(options.padding, axis)),
          static_cast<int>(along(options.dilation, axis)),
          static_cast<int>(window_count(input.size(2 + axis), options, axis).expect_int())};
}

}  // namespace

Geometry geometry_of(const at::Tensor& input, const CorrelationOptions& options) {
  return {make_stencil(input, options.patch_size, options.dilation_patch),
          make_windows(input, options, kRowAxis), make_windows(input, options, kColumnAxis)};
}

Stencil stencil_of(const at::Tensor& input, const CostVolumeOptions& options) {
  return make_stencil(input, 2 * options.radius + 1, options.step);
}

Epilogue epilogue_of(const at::Tensor& input, const CostVolumeOptions& options) {
  return {options.normalize ? static_cast<double>(input.size(1)) : 1.0, options.negative_slope};
}

}  // namespace sceneops::correlation_ops
