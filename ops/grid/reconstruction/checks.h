// What the reconstruction operators' host files share: a locked grid, and checks of rays.

#pragma once

#include "ops/common/torch/launch.h"
#include "ops/grid/checks.h"
#include "ops/grid/reconstruction/rays.h"

namespace sceneops::grid_ops {

// A grid's map and geometry, checked. It holds the map's lock while it lasts.
class Grid {
 public:
  Grid(std::string_view operator_name, const at::Tensor& slots, const at::Tensor& keys,
       const at::Tensor& live, const at::Tensor& meta, const Geometry& geometry,
       hash_ops::Access access = hash_ops::Access::kRead)
      : check(operator_name),
        map_{&slots, keys, &live, nullptr, &meta, access},
        geometry_(geometry) {
    check_geometry(check, geometry);
    check_map(check, map_);
  }

  Volume volume() const { return {geometry_.lattice(), map_.table(check)}; }

  void check_device(std::string_view name, const at::Tensor& tensor) const {
    check.same_device(name, tensor, "keys", map_.keys);
  }

  // (capacity, cells), or with `has_channels` (capacity, cells, F).
  void check_cells(std::string_view name, const at::Tensor& field, bool has_channels) const {
    const c10::SymInt capacity = map_.keys.sym_size(0);
    const int64_t cells = geometry_.block_cells();
    check.require(field.dim() == (has_channels ? 3 : 2) && are_equal(field.sym_size(0), capacity) &&
                      are_equal(field.sym_size(1), cells),
                  name, field.sym_sizes(), "have shape (", capacity, ", ", cells,
                  has_channels ? ", F)" : ")");
    check_device(name, field);
  }

  const ArgumentChecker check;

 private:
  hash_ops::State map_;
  Geometry geometry_;
};

inline void check_real(const ArgumentChecker& check, std::string_view name, const at::Tensor& x) {
  check.require_dtype(x.is_floating_point() || c10::isIntegralType(x.scalar_type(), false), name, x,
                      "have an integer or floating dtype");
}

// Returns the dtype of the rays' times: float64 if either tensor is, and else float32.
inline at::ScalarType check_rays(const Grid& grid, const at::Tensor& rays_o,
                                 const at::Tensor& rays_d) {
  const auto check_rows = [&](std::string_view name, const at::Tensor& rows) {
    check_xyz(grid.check, name, rows);
    check_real(grid.check, name, rows);
    grid.check_device(name, rows);
  };
  check_rows("rays_o", rays_o);
  check_rows("rays_d", rays_d);
  grid.check.require(are_equal(rays_d.sym_size(0), rays_o.sym_size(0)), "rays_d",
                     rays_d.sym_sizes(), "have the shape of rays_o, ", rays_o.sym_sizes());
  const bool is_double = rays_o.scalar_type() == at::kDouble || rays_d.scalar_type() == at::kDouble;
  return is_double ? at::kDouble : at::kFloat;
}

// For contiguous tensors of that dtype.
inline Rays rays_of(const at::Tensor& origins, const at::Tensor& directions) {
  return {address<void>(origins), address<void>(directions), dtype_of(origins), origins.size(0)};
}

}  // namespace sceneops::grid_ops
