// What the family's host files share.

#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <string_view>

#include "ops/common/torch/checks.h"
#include "ops/common/torch/tensors.h"
#include "ops/detection/kernels.h"

namespace sceneops::detection_ops {

// For the four sizes of a map. They are multiplied in steps, since the product may overflow.
inline void check_values(const ArgumentChecker& check, std::string_view name,
                         c10::SymIntArrayRef sizes) {
  int64_t values = 1;
  for (const c10::SymInt& size : sizes.slice(1)) {
    values *= std::clamp<int64_t>(size.maybe_as_int().value_or(1), 1, kMaxValues + 1);
    check.require(values <= kMaxValues, name, sizes, "have at most ", kMaxValues,
                  " values an image");
  }
}

inline void check_map(const ArgumentChecker& check, std::string_view name, const at::Tensor& map) {
  check.feature_map(name, map);
  check_values(check, name, map.sym_sizes());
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

// Maps of one batch and device, with equal channels.
inline void check_maps(const ArgumentChecker& check, std::string_view name, at::TensorList maps) {
  check.require(!maps.empty() && maps.size() <= kMaxLevels, name, maps.size(), "hold from 1 to ",
                kMaxLevels, " maps");
  for (const at::Tensor& map : maps) {
    check_map(check, name, map);
    check.same_dtype_and_device(name, map, "the first", maps[0]);
    check.require(are_equal(map.sym_size(0), maps[0].sym_size(0)) &&
                      are_equal(map.sym_size(1), maps[0].sym_size(1)),
                  name, map.sym_sizes(), "have the batch and channels of the first, ",
                  maps[0].sym_sizes());
  }
}

// A symbolic number is checked when the graph runs. Those that come from resizing are long
// expressions, on which an export would spend seconds.
inline bool may_lie_between(const c10::SymInt& number, int64_t least, int64_t most) {
  const std::optional<int64_t> value = number.maybe_as_int();
  return !value || (*value >= least && *value <= most);
}

inline void check_size(const ArgumentChecker& check, std::string_view name,
                       c10::SymIntArrayRef size) {
  check.require(size.size() == 2 && may_lie_between(size[0], 1, kMaxValues) &&
                    may_lie_between(size[1], 1, kMaxValues),
                name, size, "be a height and a width from 1 to ", kMaxValues);
}

constexpr size_t kRegionNumbers = 4;

inline void check_regions(const ArgumentChecker& check, c10::SymIntArrayRef regions, size_t count) {
  check.require(regions.size() == count * kRegionNumbers, "regions", regions,
                "have a top, left, height and width for each of ", count, " maps");
  for (size_t i = 0; i < regions.size(); ++i) {
    check.require(may_lie_between(regions[i], i % kRegionNumbers < 2 ? 0 : 1, kMaxValues),
                  "regions", regions, "have pixels, and numbers from 0 to ", kMaxValues);
  }
}

inline void check_region_fits(const ArgumentChecker& check, c10::SymIntArrayRef regions,
                              size_t index, const at::Tensor& map) {
  const c10::SymIntArrayRef region = regions.slice(index * kRegionNumbers);
  for (int axis = 0; axis < 2; ++axis) {
    const int64_t size = map.sym_size(2 + axis).maybe_as_int().value_or(kMaxValues);
    check.require(is_at_most(region[axis] + region[2 + axis], size), "regions", regions,
                  "lie inside their map, ", map.sym_sizes());
  }
}

inline Region region_of(c10::SymIntArrayRef regions, size_t index) {
  const auto number = [&](size_t place) {
    return static_cast<int>(regions[index * kRegionNumbers + place].expect_int());
  };
  return {number(0), number(1), number(2), number(3)};
}

inline Map map_of(const at::Tensor& map) {
  return {accessor_of(map), static_cast<int>(map.size(2)), static_cast<int>(map.size(3))};
}

// Undefined if there is no bias.
inline at::Tensor bias_for(const std::optional<at::Tensor>& bias, const at::Tensor& map) {
  return bias ? contiguous_as(*bias, opmath_type(map)) : at::Tensor();
}

}  // namespace sceneops::detection_ops
