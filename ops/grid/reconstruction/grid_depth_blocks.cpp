// grid_depth_blocks: each pixel has a box of blocks. Where a BlockList cannot give their blocks,
// torch's operators list those of the distinct boxes.

#include <ATen/ops/arange.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/stack.h>

#include "ops/common/torch/capture.h"
#include "ops/common/torch/operator.h"
#include "ops/grid/reconstruction.h"
#include "ops/grid/reconstruction/checks.h"
#include "ops/grid/reconstruction/frame.h"
#include "ops/grid/reconstruction/kernels.h"
#include "ops/hash/whole_map.h"

namespace sceneops {
namespace grid_ops {
namespace {

void check_depth_blocks(const at::Tensor& depth, const at::Tensor& intrinsics,
                        const at::Tensor& world_to_camera, int64_t grid_dim, at::ScalarType dtype,
                        double truncation, double depth_scale, std::optional<double> depth_max,
                        double cell_size, at::ArrayRef<double> origin, int64_t extent,
                        at::IntArrayRef extents, int64_t max_blocks) {
  const ArgumentChecker check("grid_depth_blocks");
  check_frame(check, depth, intrinsics, world_to_camera, truncation, depth_scale, depth_max);
  check_geometry(check, {grid_dim, cell_size, origin});
  hash_ops::check_sizes(check, kAxes, 1, dtype);
  BlockLimits::check(check, extent, extents, max_blocks);
}

// Lists the boxes' blocks, x fastest and with repeats, and stops after so many.
at::Tensor first_blocks_in(const at::Tensor& boxes, int64_t count) {
  const at::Tensor sizes = boxes.slice(1, kAxes);
  const at::Tensor volumes = sizes.select(1, 0).mul(sizes.select(1, 1)).mul_(sizes.select(1, 2));
  const at::Tensor ends = volumes.cumsum(0);
  const at::Tensor rest = at::arange(count, boxes.options());
  const at::Tensor owners = at::searchsorted(ends, rest, /*out_int32=*/false, /*right=*/true);
  rest.sub_(ends.sub_(volumes).index_select(0, owners));
  std::vector<at::Tensor> coordinates;
  for (int axis = 0; axis < kAxes; ++axis) {
    const at::Tensor size = sizes.select(1, axis).index_select(0, owners);
    coordinates.push_back(rest.remainder(size).add_(boxes.select(1, axis).index_select(0, owners)));
    rest.floor_divide_(size);
  }
  return at::stack(coordinates, 1);
}

at::Tensor distinct_blocks_in(const ArgumentChecker& check, const at::Tensor& boxes,
                              const BlockLimits& limits, at::ScalarType dtype) {
  // A stray depth far away covers more blocks than any memory holds.
  constexpr int64_t kMaxCovered = 1 << 26;
  constexpr std::string_view kAdvice = "check depth_scale and truncation, or set depth_max";
  const double total = boxes.slice(1, kAxes).to(at::kDouble).prod(1).sum().item().toDouble();
  check.require(total <= kMaxCovered, "depth", total, "cover at most ", kMaxCovered,
                " blocks, counting repeats (", kAdvice, ")");
  return limits.distinct(check, static_cast<int64_t>(total), kAdvice, [&](int64_t count) {
    const at::Tensor blocks = first_blocks_in(boxes, count);
    return hash_ops::whole_map::distinct(hash_ops::Query(check, blocks, dtype, true).rows, dtype);
  });
}

at::Tensor depth_blocks_kernel(const at::Tensor& depth, const at::Tensor& intrinsics,
                               const at::Tensor& world_to_camera, int64_t grid_dim,
                               at::ScalarType dtype, double truncation, double depth_scale,
                               std::optional<double> depth_max, double cell_size,
                               at::ArrayRef<double> origin, int64_t extent, at::IntArrayRef extents,
                               int64_t max_blocks) {
  check_depth_blocks(depth, intrinsics, world_to_camera, grid_dim, dtype, truncation, depth_scale,
                     depth_max, cell_size, origin, extent, extents, max_blocks);
  const BlockLimits limits(extent, extents, max_blocks);
  const ArgumentChecker check("grid_depth_blocks");
  check_not_capturing(check.operator_name(), depth.device());
  const Lattice lattice = Geometry{grid_dim, cell_size, origin}.lattice();
  const Affine projection = checked_camera(check, intrinsics, world_to_camera).projection(lattice);
  if (depth.numel() == 0) return allocate({0, kAxes}, dtype, depth);

  const at::Tensor depths = readable_depths(depth);
  DepthBoxesParams params{depth_image_of(depths, depth_scale, depth_max),
                          inverse_of(projection),
                          static_cast<int>(grid_dim),
                          truncation,
                          depth_scale,
                          {limits.extents[0], limits.extents[1], limits.extents[2]},
                          nullptr};
  if (at::Tensor listed = try_list_blocks(params, dtype, depth); listed.defined()) return listed;
  const at::Tensor boxes = allocate({depth.numel(), 2 * kAxes}, at::kLong, depth);
  params.boxes = address<BlockBox>(boxes);
  on_device(depth.device(), [&](auto device) { find_depth_boxes(device, params); });
  // Neighbouring pixels mostly have the same box.
  const at::Tensor distinct_boxes = hash_ops::whole_map::distinct(boxes, at::kLong);
  return distinct_blocks_in(check, distinct_boxes, limits, dtype).clone();
}

}  // namespace
}  // namespace grid_ops

at::Tensor grid_depth_blocks(const at::Tensor& depth, const at::Tensor& intrinsics,
                             const at::Tensor& world_to_camera, int64_t grid_dim,
                             at::ScalarType dtype, double truncation, double depth_scale,
                             std::optional<double> depth_max, double cell_size,
                             at::ArrayRef<double> origin, int64_t extent, at::IntArrayRef extents,
                             int64_t max_blocks) {
  return call<grid_depth_blocks>(depth, intrinsics, world_to_camera, grid_dim, dtype, truncation,
                                 depth_scale, depth_max, cell_size, origin, extent, extents,
                                 max_blocks);
}

template <>
Implementation<grid_depth_blocks> implementation() {
  return {.kernel = grid_ops::depth_blocks_kernel,
          .skips_autograd = true,
          .check = grid_ops::check_depth_blocks};
}

}  // namespace sceneops
