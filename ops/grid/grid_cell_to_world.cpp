// grid_cell_to_world: scales and shifts in float64 with torch's operators, and rounds once.

#include "ops/common/torch/launch.h"
#include "ops/common/torch/operator.h"
#include "ops/grid/checks.h"
#include "ops/grid/grid.h"

namespace sceneops {
namespace grid_ops {
namespace {

at::Tensor cell_to_world_kernel(const at::Tensor& cells, at::ScalarType dtype, double cell_size,
                                at::ArrayRef<double> origin) {
  const ArgumentChecker check("grid_cell_to_world");
  check_positions(check, "cells", cells);
  check_geometry(check, {1, cell_size, origin});
  check_position_dtype(check, dtype);
  if (cells.is_meta()) return allocate(cells.sym_sizes(), dtype, cells);

  const at::Tensor world = allocate(cells.sym_sizes(), at::kDouble, cells);
  world.copy_(cells.detach()).mul_(cell_size);
  for (int axis = 0; axis < std::ssize(origin); ++axis) world.select(1, axis).add_(origin[axis]);
  at::Tensor positions = world.to(dtype);
  if (dtype == at::kFloat && may_synchronize(cells.device())) {
    const bool is_beyond = positions.abs().ge(kFloat32Reach * cell_size).any().item<bool>();
    require_float32_reach(check, !is_beyond);
  }
  return positions;
}

}  // namespace
}  // namespace grid_ops

at::Tensor grid_cell_to_world(const at::Tensor& cells, at::ScalarType dtype, double cell_size,
                              at::ArrayRef<double> origin) {
  return call<grid_cell_to_world>(cells, dtype, cell_size, origin);
}

template <>
Implementation<grid_cell_to_world> implementation() {
  return {.kernel = grid_ops::cell_to_world_kernel, .skips_autograd = true};
}

}  // namespace sceneops
