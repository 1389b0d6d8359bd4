// What the family's host files share.

#pragma once

#include <cmath>
#include <optional>
#include <string_view>

#include "ops/common/torch/checks.h"
#include "ops/common/torch/tensors.h"
#include "ops/detection/kernels.h"

namespace sceneops::detection_ops {

inline void check_map(const ArgumentChecker& check, std::string_view name, const at::Tensor& map) {
  check.require(map.dim() == 4, name, map.sym_sizes(), "have shape (B, C, H, W)");
  check.floating(name, map);
  // In steps: in an empty batch the product may overflow.
  int64_t values = 1;
  for (const c10::SymInt& size : map.sym_sizes().slice(1)) {
    values *= min(size.maybe_as_int().value_or(1), kMaxValues + 1);
    check.require(is_at_most(size, kMaxValues) && values <= kMaxValues, name, map.sym_sizes(),
                  "have at most ", kMaxValues, " values an image");
  }
}

inline void check_bias(const ArgumentChecker& check, std::string_view name,
                       const std::optional<at::Tensor>& bias, const at::Tensor& map) {
  if (!bias) return;
  check.shape(name, *bias, {map.sym_size(1)}, "a pixel");
  check.floating(name, *bias);
  check.same_device(name, *bias, "the maps", map);
}

inline void check_threshold(const ArgumentChecker& check, std::string_view name,
                            std::optional<double> threshold) {
  check.require(!std::isnan(threshold.value_or(0)), name, threshold.value_or(0),
                "be a number or None");
}

inline Map map_of(const at::Tensor& map) {
  return {accessor_of(map), static_cast<int>(map.size(2)), static_cast<int>(map.size(3))};
}

// Undefined if there is no bias.
inline at::Tensor bias_for(const std::optional<at::Tensor>& bias, const at::Tensor& map) {
  return bias ? contiguous_as(*bias, opmath_type(map)) : at::Tensor();
}

}  // namespace sceneops::detection_ops
