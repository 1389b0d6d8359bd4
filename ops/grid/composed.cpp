#include "ops/grid/composed.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>

#include "ops/grid/checks.h"
#include "ops/hash/whole_map.h"

namespace sceneops::grid_ops::composed {
namespace {

at::Tensor rows_where_all(const at::Tensor& rows, const at::Tensor& holds) {
  return rows.index_select(0, holds.all(1).nonzero().squeeze(1));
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
                        double cell_size, at::ArrayRef<double> origin, bool mask_all_corners) {
  const at::Tensor positions = checked_positions(ArgumentChecker("grid_interpolate"), "x", x);
  // Autograd asks for what it needs to keep.
  const auto [features, masks, blocks, slopes] = _grid_interpolate(
      embeddings, interpolation == "nearest" ? positions.detach() : positions, slots, keys, meta,
      grid_dim, interpolation, cell_size, origin, mask_all_corners, /*keep=*/{});
  return {features, masks};
}

at::Tensor blocks(const at::Tensor& points, int64_t grid_dim, at::ScalarType dtype,
                  int64_t dilation, bool bidirectional, double cell_size,
                  at::ArrayRef<double> origin, int64_t extent) {
  check_grid_blocks(points, grid_dim, dtype, dilation, cell_size, origin, extent);
  const ArgumentChecker check("grid_blocks");
  const at::Tensor cells = whole_cells(checked_positions(check, "points", points.detach()),
                                       {grid_dim, cell_size, origin});
  const auto kept = [&](const at::Tensor& blocks) {
    const at::Tensor inside =
        extent > 0 ? rows_where_all(blocks, blocks.ge(0).logical_and(blocks.lt(extent))) : blocks;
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
    found = kept(found.unsqueeze(1).add(offsets).flatten(0, 1));
  }
  return found.clone();
}

}  // namespace sceneops::grid_ops::composed
