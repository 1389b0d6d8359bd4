// _encode_pillars: from points to PointPillars' canvas, for inference.

#include <ATen/ops/empty.h>

#include "ops/common/torch/inference_only.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/operator.h"
#include "ops/common/torch/tensors.h"
#include "ops/voxel/checks.h"
#include "ops/voxel/kernels.h"
#include "ops/voxel/voxel.h"

namespace sceneops {
namespace voxel_ops {
namespace {

void check_layer(const ArgumentChecker& check, const at::Tensor& points, const at::Tensor& weight,
                 const at::Tensor& bias) {
  const c10::SymInt inputs = points.sym_size(2) + 2 * kAxes;
  check.require(weight.dim() == 2 && are_equal(weight.sym_size(1), inputs), "weight",
                weight.sym_sizes(), "have shape (F, ", inputs,
                "), with 6 more columns than points");
  check.floating("weight", weight);
  check.same_device("weight", weight, "points", points);
  check.rows("bias", bias, weight.sym_size(0), {});
  check.floating("bias", bias);
  check.same_device("bias", bias, "points", points);
}

void check_limit(const ArgumentChecker& check, std::string_view name, const c10::SymInt& limit) {
  check.require(
      limit.maybe_as_int() == -1 || (is_at_least(limit, 1) && is_at_most(limit, kMaxPoints)), name,
      limit, "be positive and at most ", kMaxPoints, ", or -1 for no limit");
}

int limit_of(const c10::SymInt& limit) {
  return limit < 0 ? kNoLimit : static_cast<int>(limit.expect_int());
}

at::Tensor encode_pillars_kernel(const at::Tensor& points, const at::Tensor& weight,
                                 const at::Tensor& bias, at::ArrayRef<double> voxel_size,
                                 at::ArrayRef<double> point_range, c10::SymInt max_points,
                                 c10::SymInt max_pillars, bool legacy) {
  const ArgumentChecker check("_encode_pillars");
  check_points(check, points, true);
  check_layer(check, points, weight, bias);
  check_limit(check, "max_points", max_points);
  check_limit(check, "max_pillars", max_pillars);
  const VoxelGrid grid = checked_grid(check, points, voxel_size, point_range);
  // Only one of the lattices is filled.
  const auto cells = [&](int axis) {
    return static_cast<int64_t>(grid.float32.cells[axis] + grid.float64.cells[axis]);
  };
  check.require(cells(2) == 1 && cells(0) * cells(1) <= INT32_MAX, "point_range", point_range,
                "span one pillar of voxel_size, ", voxel_size,
                ", along z, and fewer than 2^31 in all");
  const c10::SymDimVector shape{points.sym_size(0), weight.sym_size(0), cells(1), cells(0)};
  check.result_fits("point_range", point_range, shape, bias.element_size(), points.device());

  at::Tensor canvas = at::empty_symint(shape, bias.options(), at::MemoryFormat::ChannelsLast);
  if (points.is_meta()) return canvas;
  if (canvas.numel() == 0 || points.numel() == 0) return canvas.zero_();

  const at::ScalarType type = at::promoteTypes(
      opmath_type(points), at::promoteTypes(opmath_type(weight), opmath_type(bias)));
  const at::Tensor positions = contiguous_opmath(points);
  const at::Tensor values = positions.to(type);
  const at::Tensor wide_weight = contiguous_as(weight, type);
  // CUDA reads a half bias as it is, which saves a launch.
  const at::ScalarType canvas_type =
      points.is_cpu() || type == at::kDouble ? type : bias.scalar_type();
  const at::Tensor given_bias = contiguous_as(bias, canvas_type);
  const OutputBuffer result(canvas, canvas_type, at::MemoryFormat::ChannelsLast);
  const EncodeParams params{
      .clouds = {matrix_of(positions), static_cast<int>(points.size(1)), grid},
      .values = matrix_of(values),
      .weight = matrix_of(wide_weight),
      .bias = address<void>(given_bias),
      .canvas = address<void>(result.tensor()),
      .dtype = dtype_of(given_bias),
      .height = static_cast<int>(cells(1)),
      .width = static_cast<int>(cells(0)),
      .voxel_size = {voxel_size[0], voxel_size[1], voxel_size[2]},
      .low = {point_range[0], point_range[1], point_range[2]},
      .max_points = limit_of(max_points),
      .max_pillars = limit_of(max_pillars),
      .is_legacy = legacy};
  on_device(points.device(), [&](auto device) { encode_pillars(device, params); });
  result.copy_back();
  return canvas;
}

}  // namespace
}  // namespace voxel_ops

at::Tensor _encode_pillars(const at::Tensor& points, const at::Tensor& weight,
                           const at::Tensor& bias, at::ArrayRef<double> voxel_size,
                           at::ArrayRef<double> point_range, c10::SymInt max_points,
                           c10::SymInt max_pillars, bool legacy) {
  return call<_encode_pillars>(points, weight, bias, voxel_size, point_range, max_points,
                               max_pillars, legacy);
}

template <>
Implementation<_encode_pillars> implementation() {
  return {.kernel = voxel_ops::encode_pillars_kernel, .autograd = inference_only<_encode_pillars>};
}

}  // namespace sceneops
