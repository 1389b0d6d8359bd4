// voxelize_dynamic, voxelize and voxelize_padded.

#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/searchsorted.h>

#include "ops/common/torch/autograd.h"
#include "ops/common/torch/capture.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/operator.h"
#include "ops/common/torch/tensors.h"
#include "ops/voxel/checks.h"
#include "ops/voxel/kernels.h"
#include "ops/voxel/voxel.h"

namespace sceneops {
namespace voxel_ops {
namespace {

VoxelGrid check_voxelize(const ArgumentChecker& check, const at::Tensor& points,
                         at::ArrayRef<double> voxel_size, at::ArrayRef<double> point_range,
                         const c10::SymInt& max_points, const c10::SymInt& max_voxels,
                         bool is_padded) {
  check_points(check, points, is_padded);
  check.require(is_at_least(max_points, 1) && is_at_most(max_points, kMaxPoints), "max_points",
                max_points, "be positive and at most ", kMaxPoints);
  check.require(is_at_least(max_voxels, 1), "max_voxels", max_voxels, "be positive");
  check.require(!is_padded || is_at_most(max_voxels, kMaxPoints), "max_voxels", max_voxels,
                "be at most ", kMaxPoints);
  return checked_grid(check, points, voxel_size, point_range);
}

at::Tensor positions_of(const at::Tensor& points) {
  if (points.scalar_type() == opmath_type(points) && points.is_contiguous()) return points;
  // On the CPU, torch converts whole rows by vectors and parts of them value by value. Wider rows
  // lose that gain to the size of the copy.
  constexpr int64_t kMostColumnsToConvert = 8;
  const bool takes_whole_rows =
      points.is_cpu() && points.is_contiguous() && points.size(-1) <= kMostColumnsToConvert;
  return contiguous_opmath(takes_whole_rows ? points : points.narrow(-1, 0, kAxes));
}

Clouds clouds_of(const at::Tensor& positions, const VoxelGrid& grid) {
  return {matrix_of(positions), static_cast<int>(positions.size(-2)), grid};
}

// The tensors behind an Assignment.
struct AssignmentTensors {
  AssignmentTensors(c10::SymIntArrayRef rows, const at::Tensor& points)
      : coors(allocate(with_axes(rows), at::kInt, points)),
        num_points(allocate(rows, at::kInt, points)),
        point_to_voxel(allocate(points.sym_sizes().slice(0, rows.size()), at::kLong, points)),
        places(allocate(point_to_voxel.sym_sizes(), at::kLong, points)) {}

  static c10::SymDimVector with_axes(c10::SymIntArrayRef rows) {
    c10::SymDimVector sizes(rows);
    sizes.emplace_back(kAxes);
    return sizes;
  }

  Assignment arrays(int64_t max_points, int* counts) const {
    return {static_cast<int>(max_points),
            num_points.size(-1),
            address<Cell>(coors),
            address<int>(num_points),
            address<int64_t>(point_to_voxel),
            address<int64_t>(places),
            counts,
            counts != nullptr};
  }

  RowCopyParams copy(const at::Tensor& points, const at::Tensor& voxels) const {
    return {matrix_of(points), address<int64_t>(places), matrix_of(voxels)};
  }

  at::Tensor coors;
  at::Tensor num_points;
  at::Tensor point_to_voxel;
  at::Tensor places;
};

at::Tensor voxelize_dynamic_kernel(const at::Tensor& points, at::ArrayRef<double> voxel_size,
                                   at::ArrayRef<double> point_range) {
  const ArgumentChecker check("voxelize_dynamic");
  check_points(check, points, false);
  const VoxelGrid grid = checked_grid(check, points, voxel_size, point_range);
  at::Tensor cells = allocate({points.sym_size(0), kAxes}, at::kInt, points);
  if (points.is_meta() || cells.numel() == 0) return cells;

  const at::Tensor positions = positions_of(points);
  const CellParams params{clouds_of(positions, grid), address<Cell>(cells)};
  on_device(points.device(), [&](auto device) { find_cells(device, params); });
  return cells;
}

Voxels voxelize_kernel(const at::Tensor& points, at::ArrayRef<double> voxel_size,
                       at::ArrayRef<double> point_range, c10::SymInt max_points,
                       c10::SymInt max_voxels) {
  const ArgumentChecker check("voxelize");
  const VoxelGrid grid =
      check_voxelize(check, points, voxel_size, point_range, max_points, max_voxels, false);
  const int64_t slots = max_points.expect_int();
  const int64_t room = min(max_voxels.expect_int(), points.size(0));
  if (room > 0) check_not_capturing("voxelize", points.device(), "voxelize_padded");
  const at::Tensor values = points.contiguous();
  const AssignmentTensors assigned({room}, values);

  return on_device(points.device(), [&](auto device) -> Voxels {
    at::Tensor voxels;
    const auto fill_voxels = [&](int64_t count) {
      const c10::SymDimVector shape{count, slots, points.size(1)};
      check.result_fits("max_points", slots, shape, points.element_size(), points.device());
      voxels = allocate(shape, points.scalar_type(), points);
      if (count > 0) scatter_rows(device, assigned.copy(values, voxels));
    };
    // Up to this size, zeroing spare voxels takes less time than launching after the wait.
    constexpr int64_t kMostBytesToGuess = 16 << 20;
    const bool guesses = points.is_cuda() &&
                         room * slots <= kMostBytesToGuess / points.size(1) / points.element_size();
    int count = 0;
    if (room > 0) {
      const at::Tensor positions = positions_of(values);
      const auto queue_more = [&] {
        if (guesses) fill_voxels(room);
      };
      count =
          assign_and_count(device, {clouds_of(positions, grid), assigned.arrays(slots, nullptr)},
                           std::cref(queue_more));
    }
    if (!voxels.defined()) fill_voxels(count);
    return {first_rows(voxels, count), first_rows(assigned.coors, count),
            first_rows(assigned.num_points, count), assigned.point_to_voxel};
  });
}

PaddedVoxels voxelize_padded_kernel(const at::Tensor& points, at::ArrayRef<double> voxel_size,
                                    at::ArrayRef<double> point_range, c10::SymInt max_points,
                                    c10::SymInt max_voxels) {
  const ArgumentChecker check("voxelize_padded");
  const VoxelGrid grid =
      check_voxelize(check, points, voxel_size, point_range, max_points, max_voxels, true);
  const c10::SymInt clouds = points.sym_size(0);
  const c10::SymDimVector shape{clouds, max_voxels, max_points, points.sym_size(2)};
  check.result_fits("max_voxels and max_points", c10::SymIntArrayRef(shape).slice(1, 2), shape,
                    points.element_size(), points.device());
  const at::Tensor voxels = allocate(shape, points.scalar_type(), points);
  const AssignmentTensors assigned({clouds, max_voxels}, points);
  const at::Tensor counts = allocate({clouds}, at::kInt, points);
  PaddedVoxels results{voxels, assigned.coors, assigned.num_points, assigned.point_to_voxel,
                       counts};
  if (points.is_meta()) return results;
  if (points.numel() == 0) {
    for (const at::Tensor& zeros : {voxels, assigned.num_points, counts}) zeros.zero_();
    assigned.coors.fill_(-1);
    return results;
  }

  const at::Tensor values = points.contiguous();
  const at::Tensor positions = positions_of(values);
  const AssignParams params{clouds_of(positions, grid),
                            assigned.arrays(max_points.expect_int(), address<int>(counts))};
  on_device(points.device(), [&](auto device) {
    assign_voxels(device, params);
    scatter_rows(device, assigned.copy(values, voxels));
  });
  return results;
}

at::Tensor indices_along(const at::Tensor& integers, int64_t axis) {
  return at::arange(c10::Scalar(integers.sym_size(axis)), integers.options());
}

// Each point's place among those of its voxel, which it shares with no other.
at::Tensor slots_of(const at::Tensor& point_to_voxel) {
  const auto [sorted, order] = point_to_voxel.sort(/*stable=*/std::optional(true), -1, false);
  return order.scatter(-1, order, indices_along(sorted, -1).sub(at::searchsorted(sorted, sorted)));
}

// Serves the padded form too. It is made of torch's operators, so it can be taken any number of
// times.
struct VoxelizeDerivative {
  static void setup_context(Context* ctx, const auto& results, const auto&... /*arguments*/) {
    ctx->save_for_backward({std::get<3>(results)});
  }

  static Gradients backward(Context* ctx, const Gradients& grads) {
    const at::Tensor& grad = grads[0];
    const at::Tensor point_to_voxel = ctx->get_saved_variables()[0];
    const at::Tensor slots = slots_of(point_to_voxel);
    const at::Tensor is_dropped =
        point_to_voxel.lt(0).logical_or(slots.ge(c10::Scalar(grad.sym_size(-2))));
    c10::List<std::optional<at::Tensor>> places;
    if (point_to_voxel.dim() == 2) places.push_back(indices_along(point_to_voxel, 0).unsqueeze(1));
    // The points that were not kept read a first voxel of zeros.
    places.push_back(point_to_voxel.add(1).masked_fill(is_dropped, 0));
    places.push_back(slots.masked_fill(is_dropped, 0));
    return {at::constant_pad_nd(grad, {0, 0, 0, 0, 1, 0}).index(places)};
  }
};

}  // namespace
}  // namespace voxel_ops

at::Tensor voxelize_dynamic(const at::Tensor& points, at::ArrayRef<double> voxel_size,
                            at::ArrayRef<double> point_range) {
  return call<voxelize_dynamic>(points, voxel_size, point_range);
}

template <>
Implementation<voxelize_dynamic> implementation() {
  return {.kernel = voxel_ops::voxelize_dynamic_kernel, .skips_autograd = true};
}

Voxels voxelize(const at::Tensor& points, at::ArrayRef<double> voxel_size,
                at::ArrayRef<double> point_range, c10::SymInt max_points, c10::SymInt max_voxels) {
  return call<voxelize>(points, voxel_size, point_range, max_points, max_voxels);
}

template <>
Implementation<voxelize> implementation() {
  return {.kernel = voxel_ops::voxelize_kernel,
          .autograd = differentiate<voxelize, voxel_ops::VoxelizeDerivative>,
          .check = [](const at::Tensor& points, auto... options) {
            voxel_ops::check_voxelize(ArgumentChecker("voxelize"), points, options..., false);
          }};
}

PaddedVoxels voxelize_padded(const at::Tensor& points, at::ArrayRef<double> voxel_size,
                             at::ArrayRef<double> point_range, c10::SymInt max_points,
                             c10::SymInt max_voxels) {
  return call<voxelize_padded>(points, voxel_size, point_range, max_points, max_voxels);
}

template <>
Implementation<voxelize_padded> implementation() {
  return {.kernel = voxel_ops::voxelize_padded_kernel,
          .autograd = differentiate<voxelize_padded, voxel_ops::VoxelizeDerivative>};
}

}  // namespace sceneops
