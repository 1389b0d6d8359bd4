#include "ops/grid/composed.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>

#include "ops/common/torch/launch.h"
#include "ops/grid/blocks.h"
#include "ops/grid/checks.h"
#include "ops/grid/stored_geometry.h"
#include "ops/hash/whole_map.h"

namespace sceneops::grid_ops::composed {
namespace {

at::Tensor rows_where_all(const at::Tensor& rows, const at::Tensor& holds) {
  return rows.index_select(0, holds.all(1).nonzero().squeeze(1));
}

at::Tensor in_bounds(const at::Tensor& blocks, const BlockLimits& limits) {
  if (!limits.is_bounded()) return blocks;
  const at::Tensor holds = blocks.ge(0);
  for (int axis = 0; axis < kAxes; ++axis) {
    holds.select(1, axis).logical_and_(blocks.select(1, axis).lt(limits.extents[axis]));
  }
  return rows_where_all(blocks, holds);
}

// The kernels' arithmetic. On CUDA, torch would divide by a scalar through its reciprocal.
at::Tensor whole_cells(const at::Tensor& x, const Geometry& geometry) {
  const at::Tensor origin = at::zeros({kAxes}, x.options());
  for (int64_t axis = 0; axis < std::ssize(geometry.origin); ++axis) {
    origin[axis].fill_(geometry.origin[axis]);
  }
  return x.sub(origin).div_(at::full({1}, geometry.cell_size, x.options())).floor_();
}

}  // namespace

GridQuery query(const at::Tensor& x, Part slots, Part keys, Part meta, int64_t grid_dim) {
  const at::Tensor cells = checked_positions(ArgumentChecker("grid_query"), "x", x);
  const at::Tensor fixed = cells.detach();
  const auto [block_indices, cell_indices, masks] =
      _grid_locate(fixed, slots, keys, meta, grid_dim);
  const at::Tensor offsets = cells.sub(fixed.floor());
  return {block_indices, cell_indices, x.is_floating_point() ? offsets : offsets.to(at::kFloat),
          masks};
}

GridSamples interpolate(const at::Tensor& embeddings, const at::Tensor& x, Part slots, Part keys,
                        Part meta, int64_t grid_dim, std::string_view interpolation,
                        double cell_size, at::ArrayRef<double> origin, bool mask_all_corners,
                        const std::optional<at::Tensor>& geometry) {
  if (geometry) check_stored_geometry(*geometry, cell_size, origin);
  const at::Tensor positions = checked_positions(ArgumentChecker("grid_interpolate"), "x", x);
  // Autograd asks for what it needs to keep.
  const auto [features, masks, blocks, slopes] = _grid_interpolate(
      embeddings, interpolation == "nearest" ? positions.detach() : positions, slots, keys, meta,
      grid_dim, interpolation, cell_size, origin, mask_all_corners, /*keep=*/{});
  return {features, masks};
}

at::Tensor blocks(const at::Tensor& points, int64_t grid_dim, at::ScalarType dtype,
                  int64_t dilation, bool bidirectional, double cell_size,
                  at::ArrayRef<double> origin, int64_t extent, at::IntArrayRef extents,
                  int64_t max_blocks) {
  check_grid_blocks(points, grid_dim, dtype, dilation, cell_size, origin, extent, extents,
                    max_blocks);
  const BlockLimits limits(extent, extents, max_blocks);
  const ArgumentChecker check("grid_blocks");
  const at::Tensor cells = whole_cells(checked_positions(check, "points", points.detach()),
                                       {grid_dim, cell_size, origin});
  const auto kept = [&](const at::Tensor& blocks) {
    const at::Tensor inside = in_bounds(blocks, limits);
    return hash_ops::whole_map::distinct(hash_ops::Query(check, inside, dtype, true).rows, dtype);
  };
  const at::Tensor lattice = rows_where_all(cells, cells.abs().lt(0x1p62)).to(at::kLong);
  at::Tensor found = kept(lattice.floor_divide(grid_dim));
  if (dilation == 0) return found.clone();

  // One axis at a time gives the order of the whole neighbourhood, x fastest, with far fewer rows.
  const at::Tensor steps =
      at::arange(bidirectional ? -dilation : 0, dilation + 1, lattice.options());
  for (int axis = kAxes - 1; axis >= 0; --axis) {
    const at::Tensor offsets = at::zeros({steps.size(0), kAxes}, steps.options());
    offsets.select(1, axis).copy_(steps);
    const auto among_first = [&](int64_t count) {
      return kept(found.slice(0, 0, count / steps.size(0)).unsqueeze(1).add(offsets).flatten(0, 1));
    };
    found = limits.distinct(check, found.size(0) * steps.size(0),
                            "check dilation and the points' unit", among_first);
  }
  return found.clone();
}

at::Tensor cell_to_world(const at::Tensor& cells, at::ScalarType dtype, double cell_size,
                         at::ArrayRef<double> origin) {
  const ArgumentChecker check("grid_cell_to_world");
  check_positions(check, "cells", cells);
  check_geometry(check, {1, cell_size, origin});
  check_position_dtype(check, dtype);
  if (cells.is_meta()) return at::empty_symint(cells.sym_sizes(), cells.options().dtype(dtype));
  const at::Tensor world = at::empty(cells.sizes(), cells.options().dtype(at::kDouble));
  world.copy_(cells.detach()).mul_(cell_size);
  for (int64_t axis = 0; axis < std::ssize(origin); ++axis)
    world.select(1, axis).add_(origin[axis]);
  at::Tensor positions = world.to(dtype);
  if (dtype == at::kFloat && may_synchronize(cells.device())) {
    const bool is_beyond = positions.abs().ge(kFloat32Reach * cell_size).any().item<bool>();
    require_float32_reach(check, !is_beyond);
  }
  return positions;
}

}  // namespace sceneops::grid_ops::composed
