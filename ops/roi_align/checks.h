// What the operators' host files share: their options and checks.

#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cmath>
#include <string_view>

#include "ops/common/torch/checks.h"
#include "ops/roi_align/sampling.h"

namespace sceneops::roi_align_ops {

struct Options {
  double spatial_scale;
  c10::SymInt pooled_height;
  c10::SymInt pooled_width;
  int64_t sampling_ratio;
  bool aligned;
};

// A symbolic size passes, so that it gains no guard; it is checked when it has a value.
inline void check_between(const ArgumentChecker& check, std::string_view argument,
                          const c10::SymInt& size, int64_t least, int64_t most) {
  const int64_t value = size.is_symbolic() ? least : size.expect_int();
  check.require(least <= value && value <= most, argument, value, "be between ", least, " and ",
                most);
}

inline void check_map_sizes(const ArgumentChecker& check, c10::SymIntArrayRef shape) {
  check_between(check, "batch_size", shape[0], 0, kMaxMapSide);
  check_between(check, "height", shape[2], 0, kMaxMapSide);
  check_between(check, "width", shape[3], 0, kMaxMapSide);
  check_between(check, "batch_size * height", shape[0] * shape[2], 0, kMaxMapSide);
}

// `features` is the input or the gradient, whose name is `name`.
inline void check_roi_type(const ArgumentChecker& check, std::string_view name,
                           const at::Tensor& features, const at::Tensor& rois) {
  check.same_device("rois", rois, name, features);
  const at::ScalarType type = features.scalar_type();
  const bool half = c10::isReducedFloatingType(type);
  check.require_dtype(rois.scalar_type() == type || (half && rois.scalar_type() == at::kFloat),
                      "rois", rois, "have the dtype of ", name, ", ",
                      ArgumentChecker::dtype_name(type), half ? ", or float32" : "");
}

inline void check_features_and_rois(const ArgumentChecker& check, std::string_view name,
                                    const at::Tensor& features, const at::Tensor& rois) {
  check.feature_map(name, features);
  check.require(rois.dim() == 2 && are_equal(rois.sym_size(1), kRoiValues), "rois",
                rois.sym_sizes(), "have shape (K, 5)");
  check_roi_type(check, name, features, rois);
}

inline void check_options(const ArgumentChecker& check, const Options& options) {
  check.require(std::isfinite(options.spatial_scale), "spatial_scale", options.spatial_scale,
                "be finite");
  check_between(check, "pooled_height", options.pooled_height, 1, kMaxPooledSide);
  check_between(check, "pooled_width", options.pooled_width, 1, kMaxPooledSide);
  check.require(options.sampling_ratio <= kMaxSamplingRatio, "sampling_ratio",
                options.sampling_ratio, "be at most ", kMaxSamplingRatio);
}

// Returns the output's shape. `bin_bytes` is what the operator stores for each of its elements.
inline c10::SymDimVector check_forward(std::string_view name, const at::Tensor& input,
                                       const at::Tensor& rois, const Options& options,
                                       int64_t bin_bytes) {
  const ArgumentChecker check(name);
  check_features_and_rois(check, "input", input, rois);
  check_map_sizes(check, input.sym_sizes());
  check_options(check, options);
  c10::SymDimVector shape{rois.sym_size(0), input.sym_size(1), options.pooled_height,
                          options.pooled_width};
  check.result_fits("pooled_height and pooled_width", c10::SymIntArrayRef(shape).slice(2), shape,
                    bin_bytes, input.device());
  return shape;
}

// What the kernels need to know of a checked call. `maps` is the input or its gradient, and `bins`
// the output or its gradient.
inline Pooling pooling_of(const at::Tensor& maps, const at::Tensor& bins, const Options& options) {
  return {maps.size(0),
          maps.size(1),
          static_cast<int>(maps.size(2)),
          static_cast<int>(maps.size(3)),
          bins.size(0),
          static_cast<int>(bins.size(2)),
          static_cast<int>(bins.size(3)),
          options.spatial_scale,
          static_cast<int>(std::max<int64_t>(options.sampling_ratio, 0)),
          options.aligned};
}

}  // namespace sceneops::roi_align_ops
