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

// Size is int64_t or SymInt. Only an empty image may be smaller than the window.
template <class Size>
Size window_count(const Size& size, const CorrelationOptions& options, int axis) {
  const Size room = size + (2 * along(options.padding, axis) - window_span(options, axis));
  return room < 0 ? Size(0) : room / along(options.stride, axis) + 1;
}

// What the kernels need to know of arguments that have passed their check.
Geometry geometry_of(const at::Tensor& input, const CorrelationOptions& options);
Stencil stencil_of(const at::Tensor& input, const CostVolumeOptions& options);
Epilogue epilogue_of(const at::Tensor& input, const CostVolumeOptions& options);

}  // namespace sceneops::correlation_ops
