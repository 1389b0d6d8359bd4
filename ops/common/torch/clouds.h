// Padded batches of point clouds as arguments: their checks, and the form that kernels read.

#pragma once

#include <ATen/ops/cat.h>

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "ops/common/spatial/points.h"
#include "ops/common/torch/checks.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/tensors.h"

namespace sceneops {

using Lengths = std::optional<at::Tensor>;

// One batch's arguments, and their names.
struct CloudArguments {
  const at::Tensor& points;
  std::string_view name;
  at::Tensor lengths;  // Undefined if every cloud is full.
  std::string_view lengths_name;
};

inline void check_lengths(const ArgumentChecker& check, const CloudArguments& clouds) {
  const at::Tensor& lengths = clouds.lengths;
  if (!lengths.defined()) return;
  check.require(lengths.dim() == 1 && are_equal(lengths.sym_size(0), clouds.points.sym_size(0)),
                clouds.lengths_name, lengths.sym_sizes(), "have one value for each cloud, shape [",
                clouds.points.sym_size(0), "]");
  check.integers(clouds.lengths_name, lengths);
  check.same_device(clouds.lengths_name, lengths, clouds.name, clouds.points);
}

inline void check_clouds(const ArgumentChecker& check, const CloudArguments& clouds,
                         int64_t most_points) {
  const at::Tensor& points = clouds.points;
  check.require(points.dim() == 3 && is_at_least(points.sym_size(2), 1), clouds.name,
                points.sym_sizes(), "have shape (B, N, D), with D at least 1");
  check.floating(clouds.name, points);
  check.require(is_at_most(points.sym_size(0) * points.sym_size(1), most_points), clouds.name,
                points.sym_sizes(), "have at most ", most_points, " points");
  check_lengths(check, clouds);
}

// Waits once for the device, if there are lengths. While a graph is captured, kernels clamp them.
inline void check_length_values(const ArgumentChecker& check,
                                std::span<const CloudArguments> batches) {
  std::vector<at::Tensor> given;
  for (const CloudArguments& clouds : batches) {
    if (clouds.lengths.defined()) given.push_back(clouds.lengths);
  }
  if (given.empty() || !may_synchronize(given[0].device())) return;
  const at::Tensor on_host =
      (given.size() == 1 ? given[0] : at::cat(given)).cpu().to(at::kLong).contiguous();
  const auto* length = on_host.const_data_ptr<int64_t>();
  for (const CloudArguments& clouds : batches) {
    if (!clouds.lengths.defined()) continue;
    const int64_t size = clouds.points.size(1);
    for (const int64_t* const end = length + clouds.lengths.numel(); length < end; ++length) {
      check.require(*length >= 0 && *length <= size, clouds.lengths_name, *length,
                    "lie between 0 and the points in each cloud of ", clouds.name, ", ", size);
    }
  }
}

// Holds a batch as the kernels read it.
struct ContiguousClouds {
  ContiguousClouds(const at::Tensor& given_points, const at::Tensor& given_lengths)
      : points(contiguous_opmath(given_points)) {
    if (given_lengths.defined()) lengths = contiguous_as(given_lengths, at::kLong);
  }

  spatial::Clouds view() const {
    return {points.const_data_ptr(), address<int64_t>(lengths), static_cast<int>(points.size(1))};
  }

  at::Tensor points;
  at::Tensor lengths;
};

}  // namespace sceneops
