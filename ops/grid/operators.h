// The private operators on one device: check, pack the inputs, run the kernels. On Meta they stop
// once the results have their shapes.

#pragma once

#include <ATen/Context.h>
#include <ATen/ops/zeros.h>

#include "ops/common/torch/tensors.h"
#include "ops/grid/checks.h"
#include "ops/grid/grid.h"
#include "ops/grid/kernels.h"

namespace sceneops::grid_ops {

template <c10::DeviceType kDevice>
class Operators {
 public:
  using Part = const at::Tensor&;

  static TensorTriple locate(const at::Tensor& x, Part slots, Part keys, Part meta,
                             int64_t grid_dim) {
    const ArgumentChecker check("grid_query");
    const hash_ops::State map{&slots, keys, nullptr, nullptr, &meta};
    const Positions positions(check, x, {grid_dim});
    check_map(check, map, x);
    const at::Tensor block_indices = allocate({x.sym_size(0)}, at::kLong, x);
    const at::Tensor cell_indices = allocate({x.sym_size(0)}, at::kLong, x);
    const at::Tensor masks = allocate({x.sym_size(0)}, at::kBool, x);
    if constexpr (kComputes) {
      const LocateJob job{positions.points(), map.table(check), address<int64_t>(block_indices),
                          address<int64_t>(cell_indices), address<bool>(masks)};
      if (x.size(0) > 0) Device::locate(x.device(), job);
    }
    return {block_indices, cell_indices, masks};
  }

  static GridTrace interpolate(const at::Tensor& embeddings, const at::Tensor& x, Part slots,
                               Part keys, Part meta, int64_t grid_dim,
                               std::string_view interpolation, double cell_size,
                               at::ArrayRef<double> origin, bool mask_all_corners,
                               std::array<bool, 2> keep) {
    const auto [keep_blocks, keep_slopes] = keep;
    const ArgumentChecker check("grid_interpolate");
    const hash_ops::State map{&slots, keys, nullptr, nullptr, &meta};
    const Mode mode = checked_mode(check, interpolation);
    const Positions positions(check, x, {grid_dim, cell_size, origin});
    check_map(check, map, x);
    check_field(check, "embeddings", embeddings, grid_dim, x);
    check.require(are_equal(embeddings.sym_size(0), keys.sym_size(0)), "embeddings",
                  embeddings.sym_sizes(), "have a block for each of the map's ", keys.sym_size(0),
                  " indices");
    map.guard.cover(embeddings);
    const at::ScalarType type = embeddings.scalar_type();
    const at::Tensor features = allocate({x.sym_size(0), embeddings.sym_size(2)},
                                         kIsCpu ? opmath_type(embeddings) : type, x);
    const at::Tensor masks = allocate({x.sym_size(0)}, at::kBool, x);
    const at::Tensor blocks =
        allocate({x.sym_size(0), keep_blocks ? corners_of(mode) : 0}, at::kInt, x);
    const at::Tensor slopes =
        allocate({x.sym_size(0), keep_slopes ? kAxes : 0, embeddings.sym_size(2)},
                 opmath_type(embeddings), x);
    if constexpr (kComputes) {
      const at::Tensor field = embeddings.contiguous();
      const InterpolateJob job{positions.points(),
                               field_of(field),
                               mode,
                               map.table(check),
                               mask_all_corners,
                               address<void>(features),
                               address<bool>(masks),
                               keep_blocks ? address<int>(blocks) : nullptr,
                               keep_slopes ? address<void>(slopes) : nullptr};
      if (x.size(0) > 0) Device::interpolate(x.device(), job);
    }
    return {kIsCpu ? features.to(type) : features, masks, blocks, slopes};
  }

  static TensorTriple blend(const at::Tensor& field, const at::Tensor& x, const at::Tensor& blocks,
                            const at::Tensor& grad, const std::optional<at::Tensor>& direction,
                            const std::optional<at::Tensor>& slopes, int64_t grid_dim,
                            std::string_view interpolation, double cell_size,
                            at::ArrayRef<double> origin, std::array<bool, 3> output_mask) {
    const ArgumentChecker check("_grid_blend");
    const Mode mode = checked_mode(check, interpolation);
    const Positions positions(check, x, {grid_dim, cell_size, origin});
    const at::Tensor along = direction ? direction->contiguous() : at::Tensor();
    check_field(check, "field", field, grid_dim, x);
    const bool uses_slopes = slopes && !direction && !output_mask[0] && output_mask[2];
    const at::Tensor known = uses_slopes ? slopes->contiguous() : at::Tensor();
    check_blend(check, field, x, blocks, grad, along, known, mode);
    const auto result = [&](int place, const at::Tensor& like) {
      return output_mask[place] ? allocate(like.sym_sizes(), opmath_type(field), x) : at::Tensor();
    };
    const at::Tensor values = result(0, grad);
    const at::Tensor grad_field = result(1, field);
    const at::Tensor grad_x = result(2, x);
    if constexpr (kComputes) {
      if (grad_field.defined()) grad_field.zero_();
      if (x.size(0) == 0) return {values, grad_field, grad_x};
      const at::Tensor inputs[] = {field.contiguous(), blocks.contiguous(), grad.contiguous()};
      const BlendJob job{positions.points(),
                         field_of(inputs[0]),
                         mode,
                         address<int>(inputs[1]),
                         address<void>(inputs[2]),
                         address<void>(along),
                         address<void>(known),
                         address<void>(values),
                         address<void>(grad_field),
                         address<void>(grad_x),
                         nullptr};
      if (!kIsCpu && grad_field.defined() && at::globalContext().deterministicAlgorithms()) {
        blend_repeatably(job, grad_field);
      } else {
        Device::blend(x.device(), job);
      }
    }
    return {values, grad_field, grad_x};
  }

 private:
  using Device = Kernels<kDevice>;
  static constexpr bool kComputes = kDevice != c10::DeviceType::Meta;
  static constexpr bool kIsCpu = kDevice == c10::DeviceType::CPU;

  // The tensor behind Points.
  struct Positions {
    Positions(const ArgumentChecker& check, const at::Tensor& x, const Geometry& geometry)
        : tensor(checked_positions(check, "x", x).contiguous()), geometry(geometry) {
      check_geometry(check, geometry);
    }

    Points points() const {
      return {geometry.lattice(), tensor.const_data_ptr(), tensor.scalar_type() == at::kDouble,
              tensor.size(0)};
    }

    at::Tensor tensor;
    Geometry geometry;
  };

  static Field field_of(const at::Tensor& field) {
    return {field.const_data_ptr(), dtype_of(field), field.size(0), field.size(2)};
  }

  // Each corner's share goes to a row of its own, and torch adds those up in a fixed order.
  static void blend_repeatably(BlendJob job, const at::Tensor& grad_field) {
    const int64_t count = job.points.count * corners_of(job.mode);
    const at::Tensor shares = at::zeros({count, job.field.channels}, grad_field.options());
    const at::Tensor rows = allocate({count}, at::kLong, grad_field);
    job.grad_field = address<void>(shares);
    job.share_rows = address<int64_t>(rows);
    Device::blend(grad_field.device(), job);
    grad_field.flatten(0, 1).index_add_(0, rows, shares);
  }
};

}  // namespace sceneops::grid_ops
