// The checks that several of the voxel operators share.

#pragma once

#include <cmath>
#include <string_view>

#include "ops/common/torch/checks.h"
#include "ops/voxel/kernels.h"

namespace sceneops::voxel_ops {

// Every axis but the last counts points.
inline void check_point_limit(const ArgumentChecker& check, std::string_view name,
                              const at::Tensor& tensor) {
  const c10::SymInt rows = tensor.sym_size(0) * (tensor.dim() == 3 ? tensor.sym_size(1) : 1);
  check.require(is_at_most(rows, kMaxPoints), name, tensor.sym_sizes(), "have at most ", kMaxPoints,
                " rows");
}

inline void check_points(const ArgumentChecker& check, const at::Tensor& points, bool is_batched) {
  check.require(points.dim() == (is_batched ? 3 : 2) && is_at_least(points.sym_size(-1), kAxes),
                "points", points.sym_sizes(), "have shape (", is_batched ? "B, " : "",
                "N, 3 or more), with x, y, z first");
  check.floating("points", points);
  check_point_limit(check, "points", points);
}

template <class T>
Lattice<T> checked_lattice(const ArgumentChecker& check, at::ArrayRef<double> voxel_size,
                           at::ArrayRef<double> point_range) {
  const std::string_view type = ArgumentChecker::dtype_name(c10::CppTypeToScalarType<T>::value);
  Lattice<T> lattice{};
  for (int axis = 0; axis < kAxes; ++axis) {
    const auto size = static_cast<T>(voxel_size[axis]);
    const auto low = static_cast<T>(point_range[axis]);
    const auto high = static_cast<T>(point_range[kAxes + axis]);
    check.require(size > 0 && std::isfinite(size), "voxel_size", voxel_size,
                  "be positive and finite in ", type);
    check.require(std::isfinite(low) && std::isfinite(high), "point_range", point_range,
                  "be finite in ", type);
    const T cells = std::round((high - low) / size);
    check.require(cells >= 1, "point_range", point_range,
                  "not be empty: each high end must lie at least half of voxel_size, ", voxel_size,
                  ", above its low end");
    check.require(cells < T{0x1p31}, "point_range", point_range,
                  "span fewer than 2^31 cells of voxel_size, ", voxel_size, ", along each axis");
    lattice.low[axis] = low;
    lattice.size[axis] = size;
    lattice.cells[axis] = cells;
  }
  return lattice;
}

inline VoxelGrid checked_grid(const ArgumentChecker& check, const at::Tensor& points,
                              at::ArrayRef<double> voxel_size, at::ArrayRef<double> point_range) {
  check.require(voxel_size.size() == kAxes, "voxel_size", voxel_size, "have 3 values: x, y, z");
  check.require(point_range.size() == size_t{2} * kAxes, "point_range", point_range,
                "have 6 values: the low x, y, z, then the high x, y, z");
  if (points.scalar_type() == at::kDouble)
    return {{}, checked_lattice<double>(check, voxel_size, point_range)};
  return {checked_lattice<float>(check, voxel_size, point_range), {}};
}

inline void check_integers(const ArgumentChecker& check, const at::Tensor& coors) {
  check.integers("coors", coors);
  check_point_limit(check, "coors", coors);
}

// A row for each of those of `other`.
inline void check_features(const ArgumentChecker& check, std::string_view name,
                           const at::Tensor& feats, std::string_view other_name,
                           const at::Tensor& other) {
  check.require(feats.dim() == 2 && are_equal(feats.sym_size(0), other.sym_size(0)), name,
                feats.sym_sizes(), "have shape (", other.sym_size(0), ", C), to match ",
                other_name);
  check.floating(name, feats);
  check.same_device(name, feats, other_name, other);
}

// `name` is the operator's.
inline Reduction reduction_named(std::string_view name, std::string_view reduce) {
  if (reduce == "sum") return Reduction::kSum;
  if (reduce == "mean") return Reduction::kMean;
  if (reduce != "max") {
    ArgumentChecker(name).require(false, "reduce", c10::str('"', reduce, '"'),
                                  R"(be "sum", "mean" or "max")");
  }
  return Reduction::kMax;
}

}  // namespace sceneops::voxel_ops
