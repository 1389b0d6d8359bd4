#include "ops/voxel/checks.h"

#include <ATen/ops/empty.h>

#include <cmath>

#include "ops/common/argument_checker.h"
#include "ops/common/result_size.h"

namespace sceneops::voxel_ops {
namespace {

// Every axis but the last counts points.
void check_point_limit(const ArgumentChecker& check, std::string_view name,
                       const at::Tensor& tensor) {
  const c10::SymInt rows = tensor.sym_size(0) * (tensor.dim() == 3 ? tensor.sym_size(1) : 1);
  check.require(is_at_most(rows, kMaxPoints), name, tensor.sym_sizes(), "have at most ", kMaxPoints,
                " rows");
}

void check_points(const ArgumentChecker& check, const at::Tensor& points, bool is_batched) {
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

VoxelGrid checked_grid(const ArgumentChecker& check, const at::Tensor& points,
                       at::ArrayRef<double> voxel_size, at::ArrayRef<double> point_range) {
  check.require(voxel_size.size() == kAxes, "voxel_size", voxel_size, "have 3 values: x, y, z");
  check.require(point_range.size() == size_t{2} * kAxes, "point_range", point_range,
                "have 6 values: the low x, y, z, then the high x, y, z");
  if (points.scalar_type() == at::kDouble)
    return {{}, checked_lattice<double>(check, voxel_size, point_range)};
  return {checked_lattice<float>(check, voxel_size, point_range), {}};
}

void check_integers(const ArgumentChecker& check, const at::Tensor& coors) {
  check.integers("coors", coors);
  check_point_limit(check, "coors", coors);
}

void check_coors(const ArgumentChecker& check, const at::Tensor& coors) {
  check.require(coors.dim() == 2 && is_at_least(coors.sym_size(1), 1), "coors", coors.sym_sizes(),
                "have shape (N, 1 or more)");
  check_integers(check, coors);
}

// A row for each of those of `other`.
void check_features(const ArgumentChecker& check, std::string_view name, const at::Tensor& feats,
                    std::string_view other_name, const at::Tensor& other) {
  check.require(feats.dim() == 2 && are_equal(feats.sym_size(0), other.sym_size(0)), name,
                feats.sym_sizes(), "have shape (", other.sym_size(0), ", C), to match ",
                other_name);
  check.floating(name, feats);
  check.same_device(name, feats, other_name, other);
}

void check_point_features(const ArgumentChecker& check, const at::Tensor& feats,
                          const Grouping& grouping) {
  check_features(check, "feats", feats, "the grouping's points", grouping.point_to_voxel);
}

void check_voxel_features(const ArgumentChecker& check, std::string_view name,
                          const at::Tensor& feats, const Grouping& grouping) {
  check_features(check, name, feats, "the grouping's voxels", grouping.num_points);
}

void check_pillar_coors(const ArgumentChecker& check, const at::Tensor& coors,
                        const c10::SymInt& batch_size) {
  const bool is_flat = coors.dim() == 2 && are_equal(coors.sym_size(1), kAxes + 1);
  check.require(is_flat || (coors.dim() == 3 && are_equal(coors.sym_size(0), batch_size) &&
                            are_equal(coors.sym_size(2), kAxes)),
                "coors", coors.sym_sizes(), "have shape (M, 4) as b, z, y, x, or (", batch_size,
                ", V, 3) as z, y, x");
  check_integers(check, coors);
}

c10::SymDimVector with_columns(const at::Tensor& tensor, const c10::SymInt& columns) {
  c10::SymDimVector sizes(tensor.sym_sizes());
  sizes.back() = columns;
  return sizes;
}

}  // namespace

VoxelGrid check_voxelize_dynamic(const at::Tensor& points, at::ArrayRef<double> voxel_size,
                                 at::ArrayRef<double> point_range) {
  const ArgumentChecker check("voxelize_dynamic");
  check_points(check, points, false);
  return checked_grid(check, points, voxel_size, point_range);
}

VoxelGrid check_voxelize(const at::Tensor& points, at::ArrayRef<double> voxel_size,
                         at::ArrayRef<double> point_range, const c10::SymInt& max_points,
                         const c10::SymInt& max_voxels, bool is_padded) {
  const ArgumentChecker check(is_padded ? "voxelize_padded" : "voxelize");
  check_points(check, points, is_padded);
  check.require(is_at_least(max_points, 1) && is_at_most(max_points, kMaxPoints), "max_points",
                max_points, "be positive and at most ", kMaxPoints);
  check.require(is_at_least(max_voxels, 1), "max_voxels", max_voxels, "be positive");
  check.require(!is_padded || is_at_most(max_voxels, kMaxPoints), "max_voxels", max_voxels,
                "be at most ", kMaxPoints);
  return checked_grid(check, points, voxel_size, point_range);
}

void check_dynamic_scatter(const at::Tensor& feats, const at::Tensor& coors,
                           std::string_view reduce) {
  const ArgumentChecker check("dynamic_scatter");
  check_coors(check, coors);
  check_features(check, "feats", feats, "coors", coors);
  reduction_named("dynamic_scatter", reduce);
}

void check_group_points(const at::Tensor& coors) {
  check_coors(ArgumentChecker("group_points"), coors);
}

Grouping grouping_of(std::string_view name, at::TensorList tensors) {
  const ArgumentChecker check(name);
  check.require(tensors.size() == Grouping::kTensors, "grouping", tensors.size(),
                "hold the 5 tensors that group_points returns");
  Grouping grouping{tensors[0], tensors[1], tensors[2], tensors[3], tensors[4]};
  const auto check_vector = [&](std::string_view part, const at::Tensor& tensor,
                                at::ScalarType type) {
    check.require(tensor.dim() == 1 && is_at_most(tensor.sym_size(0), kMaxPoints + 1), part,
                  tensor.sym_sizes(), "be a vector from group_points");
    check.dtype(part, tensor, type);
    check.same_device(part, tensor, "grouping.voxel_coors", grouping.voxel_coors);
  };
  check_vector("grouping.num_points", grouping.num_points, at::kInt);
  check_vector("grouping.point_to_voxel", grouping.point_to_voxel, at::kLong);
  check_vector("grouping.order", grouping.order, at::kLong);
  check_vector("grouping.offsets", grouping.offsets, at::kLong);
  check.require(are_equal(grouping.order.sym_size(0), grouping.point_to_voxel.sym_size(0)),
                "grouping.order", grouping.order.sym_sizes(),
                "have the shape of grouping.point_to_voxel, ", grouping.point_to_voxel.sym_sizes());
  check.require(are_equal(grouping.offsets.sym_size(0), grouping.num_points.sym_size(0) + 1),
                "grouping.offsets", grouping.offsets.sym_sizes(),
                "have one entry more than grouping.num_points, ", grouping.num_points.sym_sizes());
  return grouping;
}

Reduction reduction_named(std::string_view name, std::string_view reduce) {
  if (reduce == "sum") return Reduction::kSum;
  if (reduce == "mean") return Reduction::kMean;
  if (reduce != "max") {
    ArgumentChecker(name).require(false, "reduce", c10::str('"', reduce, '"'),
                                  R"(be "sum", "mean" or "max")");
  }
  return Reduction::kMax;
}

at::Tensor prepare_voxels(const at::Tensor& points, int64_t count, int64_t max_points) {
  const c10::SymDimVector shape{count, max_points, points.sym_size(1)};
  require_result_fits(ArgumentChecker("voxelize"), "max_points", max_points, shape,
                      points.element_size(), points.device());
  return at::empty_symint(shape, points.options());
}

at::Tensor prepare_padded_voxels(const at::Tensor& points, const c10::SymInt& max_points,
                                 const c10::SymInt& max_voxels) {
  const c10::SymDimVector shape{points.sym_size(0), max_voxels, max_points, points.sym_size(2)};
  require_result_fits(ArgumentChecker("voxelize_padded"), "max_voxels and max_points",
                      c10::SymIntArrayRef(shape).slice(1, 2), shape, points.element_size(),
                      points.device());
  return at::empty_symint(shape, points.options());
}

at::Tensor prepare_reduce_groups(const at::Tensor& feats, const Grouping& grouping) {
  check_point_features(ArgumentChecker("reduce_groups"), feats, grouping);
  return at::empty_symint({grouping.num_points.sym_size(0), feats.sym_size(1)}, feats.options());
}

at::Tensor prepare_gather_voxels(const at::Tensor& voxel_feats, const Grouping& grouping) {
  check_voxel_features(ArgumentChecker("gather_voxels"), "voxel_feats", voxel_feats, grouping);
  return at::empty_symint({grouping.order.sym_size(0), voxel_feats.sym_size(1)},
                          voxel_feats.options());
}

at::Tensor prepare_max_backward(const at::Tensor& grad, const at::Tensor& feats,
                                const at::Tensor& maxima, const Grouping& grouping) {
  const ArgumentChecker check("_reduce_max_backward");
  check_point_features(check, feats, grouping);
  for (const auto& [name, tensor] : {std::pair("grad", grad), std::pair("maxima", maxima)}) {
    check_voxel_features(check, name, tensor, grouping);
    check.same_dtype_and_device(name, tensor, "feats", feats);
    check.require(are_equal(tensor.sym_size(1), feats.sym_size(1)), name, tensor.sym_sizes(),
                  "have the channels of feats, ", feats.sym_size(1));
  }
  return at::empty_symint(feats.sym_sizes(), feats.options());
}

at::Tensor prepare_scatter_pillars(const at::Tensor& features, const at::Tensor& coors,
                                   const c10::SymInt& batch_size, const c10::SymInt& height,
                                   const c10::SymInt& width, bool channels_last) {
  const ArgumentChecker check("scatter_pillars");
  const auto check_side = [&](std::string_view name, const c10::SymInt& size) {
    check.require(is_at_least(size, 0), name, size, "not be negative");
    check.require(is_at_most(size, INT32_MAX), name, size, "be at most ", INT32_MAX,
                  " for a canvas");
  };
  check_side("batch_size", batch_size);
  check_side("height", height);
  check_side("width", width);
  check_pillar_coors(check, coors, batch_size);
  check.require(features.dim() == coors.dim() && has_rows_of(features, coors), "features",
                features.sym_sizes(), "have a row for each of coors, ", coors.sym_sizes());
  check.floating("features", features);
  check.same_device("features", features, "coors", coors);
  const c10::SymDimVector shape{batch_size, features.sym_size(-1), height, width};
  require_result_fits(check, "the canvas's batch_size, height and width",
                      c10::SymIntArrayRef({batch_size, height, width}), shape,
                      features.element_size(), features.device());
  return at::empty_symint(
      shape, features.options(),
      channels_last ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::Contiguous);
}

at::Tensor prepare_scatter_pillars_backward(const at::Tensor& grad, const at::Tensor& coors) {
  const ArgumentChecker check("_scatter_pillars_backward");
  check.require(grad.dim() == 4, "grad", grad.sym_sizes(), "have shape (B, C, H, W)");
  check.floating("grad", grad);
  check_pillar_coors(check, coors, grad.sym_size(0));
  check.same_device("grad", grad, "coors", coors);
  return at::empty_symint(with_columns(coors, grad.sym_size(1)), grad.options());
}

}  // namespace sceneops::voxel_ops
