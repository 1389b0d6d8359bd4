// grid_blocks: the blocks that hold some points, dilated. Where a BlockList cannot give them, it is
// made of torch's operators and the hash map's `distinct`.

#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>

#include "ops/common/torch/capture.h"
#include "ops/common/torch/operator.h"
#include "ops/grid/checks.h"
#include "ops/grid/grid.h"
#include "ops/hash/whole_map.h"

namespace sceneops {
namespace grid_ops {

void check_grid_blocks(const at::Tensor& points, int64_t grid_dim, at::ScalarType dtype,
                       int64_t dilation, double cell_size, at::ArrayRef<double> origin,
                       int64_t extent, at::IntArrayRef extents, int64_t max_blocks) {
  // One point's dilation beyond this would not fit the largest map.
  constexpr int64_t kMaxDilation = 512;
  const ArgumentChecker check("grid_blocks");
  check_positions(check, "points", points);
  check_geometry(check, {grid_dim, cell_size, origin});
  hash_ops::check_sizes(check, kAxes, 1, dtype);
  check.between("dilation", dilation, 0, kMaxDilation);
  BlockLimits::check(check, extent, extents, max_blocks);
}

namespace {

at::Tensor rows_where_all(const at::Tensor& rows, const at::Tensor& mask) {
  return rows.index_select(0, mask.all(1).nonzero().squeeze(1));
}

at::Tensor in_bounds(const at::Tensor& blocks, const BlockLimits& limits) {
  if (limits.extents[0] == 0) return blocks;
  const at::Tensor mask = blocks.ge(0);
  for (int axis = 0; axis < kAxes; ++axis) {
    mask.select(1, axis).logical_and_(blocks.select(1, axis).lt(limits.extents[axis]));
  }
  return rows_where_all(blocks, mask);
}

// Rounds as CellPosition does. The divisor is a tensor because, on CUDA, torch divides by a scalar
// through its reciprocal.
at::Tensor floor_to_cells(const at::Tensor& x, double cell_size, at::ArrayRef<double> origin) {
  const at::Tensor shift = at::zeros({kAxes}, x.options());
  for (int axis = 0; axis < std::ssize(origin); ++axis) shift[axis].fill_(origin[axis]);
  return x.sub(shift).div_(at::full({1}, cell_size, x.options())).floor_();
}

at::Tensor blocks_kernel(const at::Tensor& points, int64_t grid_dim, at::ScalarType dtype,
                         int64_t dilation, bool bidirectional, double cell_size,
                         at::ArrayRef<double> origin, int64_t extent, at::IntArrayRef extents,
                         int64_t max_blocks) {
  check_grid_blocks(points, grid_dim, dtype, dilation, cell_size, origin, extent, extents,
                    max_blocks);
  const BlockLimits limits(extent, extents, max_blocks);
  const ArgumentChecker check("grid_blocks");
  check_not_capturing(check.operator_name(), points.device());
  const at::Tensor positions = checked_positions(check, "points", points.detach()).contiguous();
  const PointBoxes boxes{points_of(positions, {grid_dim, cell_size, origin}),
                         bidirectional ? dilation : 0,
                         dilation,
                         {limits.extents[0], limits.extents[1], limits.extents[2]}};
  if (boxes.before + boxes.after < BlockList::kMostSide) {
    if (at::Tensor listed = try_list_blocks(boxes, dtype, points); listed.defined()) return listed;
  }
  const at::Tensor floored = floor_to_cells(positions, cell_size, origin);
  const auto kept = [&](const at::Tensor& blocks) {
    const at::Tensor inside = in_bounds(blocks, limits);
    return hash_ops::whole_map::distinct(hash_ops::Query(check, inside, dtype, true).rows, dtype);
  };
  const at::Tensor cells = rows_where_all(floored, floored.abs().lt(0x1p62)).to(at::kLong);
  at::Tensor found = kept(cells.floor_divide(grid_dim));
  if (dilation == 0) return found.clone();

  // Dilating one axis at a time, z first, lists a neighbourhood x fastest, with far fewer rows.
  const at::Tensor steps = at::arange(bidirectional ? -dilation : 0, dilation + 1, cells.options());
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

}  // namespace
}  // namespace grid_ops

at::Tensor grid_blocks(const at::Tensor& points, int64_t grid_dim, at::ScalarType dtype,
                       int64_t dilation, bool bidirectional, double cell_size,
                       at::ArrayRef<double> origin, int64_t extent, at::IntArrayRef extents,
                       int64_t max_blocks) {
  return call<grid_blocks>(points, grid_dim, dtype, dilation, bidirectional, cell_size, origin,
                           extent, extents, max_blocks);
}

template <>
Implementation<grid_blocks> implementation() {
  return {.kernel = grid_ops::blocks_kernel, .skips_autograd = true};
}

}  // namespace sceneops
