// The operators' options, and the geometry that they describe.

#pragma once

#include <ATen/core/Tensor.h>

#include "ops/correlation/geometry.h"

namespace sceneops::correlation_ops {

struct CorrelationOptions {
  at::IntArrayRef kernel_size;
  at::IntArrayRef patch_size;
  at::IntArrayRef stride;
  at::IntArrayRef padding;
  at::IntArrayRef dilation;
  at::IntArrayRef dilation_patch;
};

struct CostVolumeOptions {
  int64_t radius;
  int64_t step;
  bool normalize;
  double negative_slope;
};

constexpr int kRowAxis = 0;
constexpr int kColumnAxis = 1;

// An option holds one value for both axes, or one for each.
inline int64_t along(at::IntArrayRef option, int axis) {
  return axis == kRowAxis ? option.front() : option.back();
}

inline int64_t window_span(const CorrelationOptions& options, int axis) {
  return along(options.dilation, axis) * (along(options.kernel_size, axis) - 1) + 1;
}

// Only an empty image may be smaller than the window.
inline c10::SymInt window_count(const c10::SymInt& size, const CorrelationOptions& options,
                                int axis) {
  const int64_t stride = along(options.stride, axis);
  const c10::SymInt room = size + (2 * along(options.padding, axis) - window_span(options, axis));
  // A size that depends on data cannot choose a branch. For others, one keeps the formula simple.
  if (!room.has_hint()) return (room + stride).max(0) / stride;
  return room < 0 ? c10::SymInt(0) : room / stride + 1;
}

// What the kernels need to know of arguments that have passed their check.
Geometry geometry_of(const at::Tensor& input, const CorrelationOptions& options);
Stencil stencil_of(const at::Tensor& input, const CostVolumeOptions& options);
Epilogue epilogue_of(const at::Tensor& input, const CostVolumeOptions& options);

}  // namespace sceneops::correlation_ops
