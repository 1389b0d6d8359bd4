// The operators on depth images, on one device. On Meta, `integrate` only checks.

#pragma once

#include <ATen/MemoryOverlap.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/stack.h>

#include "ops/common/torch/launch.h"
#include "ops/common/torch/tensors.h"
#include "ops/grid/blocks.h"
#include "ops/grid/reconstruction/cameras.h"
#include "ops/grid/reconstruction/checks.h"
#include "ops/grid/reconstruction/kernels.h"
#include "ops/hash/whole_map.h"

namespace sceneops::grid_ops::reconstruction {

template <c10::DeviceType kDevice>
class FusionOperators {
 public:
  static void integrate(Part embeddings, Part depth, Part intrinsics, Part world_to_camera,
                        Part slots, Part keys, Part live, Part meta, int64_t grid_dim,
                        double truncation, const std::optional<at::Tensor>& color,
                        double depth_scale, double cell_size, at::ArrayRef<double> origin,
                        std::optional<double> depth_max) {
    const Grid grid("grid_integrate_", slots, keys, live, meta, {grid_dim, cell_size, origin},
                    hash_ops::Access::kWrite);
    const at::Tensor colours = color.value_or(at::Tensor());
    check_integrate(grid, embeddings, depth, intrinsics, world_to_camera, truncation, colours,
                    depth_scale, depth_max);
    if constexpr (kDevice != c10::DeviceType::Meta) {
      grid.check.require(at::has_internal_overlap(embeddings) != at::MemOverlap::Yes, "embeddings",
                         embeddings.strides(), "have strides that give each value its own memory");
      const Volume volume = grid.volume();
      Affine projection{};
      at::Tensor camera;
      if ((intrinsics.is_cpu() && world_to_camera.is_cpu()) || may_synchronize(keys.device())) {
        projection = checked_camera(grid.check, intrinsics, world_to_camera).projection(volume);
      } else {
        camera = camera_on_device(grid.check, intrinsics, world_to_camera);
      }
      if (depth.numel() == 0) return;
      require_room_in_means(grid, embeddings, live);
      const Depths depths(depth, depth_scale, depth_max);
      const Pixels rgb(colours);
      announce_write(embeddings);
      const FusionJob job{volume,
                          address<void>(embeddings),
                          dtype_of(embeddings),
                          {embeddings.stride(0), embeddings.stride(1), embeddings.stride(2)},
                          embeddings.size(2) >= kColouredChannels,
                          depths.image,
                          rgb.image(),
                          Constant::of(truncation),
                          Constant::of(depth_scale),
                          projection};
      Device::fuse(keys.device(), job, address<Camera>(camera));
    }
  }

  static at::Tensor depth_blocks(Part depth, Part intrinsics, Part world_to_camera,
                                 int64_t grid_dim, at::ScalarType dtype, double truncation,
                                 double depth_scale, std::optional<double> depth_max,
                                 double cell_size, at::ArrayRef<double> origin, int64_t extent,
                                 at::IntArrayRef extents, int64_t max_blocks) {
    check_depth_blocks(depth, intrinsics, world_to_camera, grid_dim, dtype, truncation, depth_scale,
                       depth_max, cell_size, origin, extent, extents, max_blocks);
    const BlockLimits limits(extent, extents, max_blocks);
    const ArgumentChecker check("grid_depth_blocks");
    require_waiting(check, depth.device());
    const Lattice lattice = Geometry{grid_dim, cell_size, origin}.lattice();
    const Affine projection =
        checked_camera(check, intrinsics, world_to_camera).projection(lattice);
    if (depth.numel() == 0) return allocate({0, kAxes}, dtype, depth);
    const Depths depths(depth, depth_scale, depth_max);
    const at::Tensor boxes = allocate({depth.numel(), 2 * kAxes}, at::kLong, depth);
    Device::cover(depth.device(), {depths.image,
                                   inverse_of(projection),
                                   static_cast<int>(grid_dim),
                                   truncation,
                                   depth_scale,
                                   {limits.extents[0], limits.extents[1], limits.extents[2]},
                                   address<int64_t>(boxes)});
    // Neighbouring pixels mostly have the same box.
    return blocks_in(check, hash_ops::whole_map::distinct(boxes, at::kLong), limits, dtype).clone();
  }

 private:
  using Device = Kernels<kDevice>;

  // The distinct ones.
  static at::Tensor blocks_in(const ArgumentChecker& check, const at::Tensor& boxes,
                              const BlockLimits& limits, at::ScalarType dtype) {
    // A stray depth far away covers more blocks than any memory holds.
    constexpr int64_t kMostBlocks = 1 << 26;
    const at::Tensor sizes = boxes.slice(1, kAxes);
    const double total = sizes.to(at::kDouble).prod(1).sum().item().toDouble();
    constexpr std::string_view kAdvice = "check depth_scale and truncation, or set depth_max";
    check.require(total <= kMostBlocks, "depth", total, "cover at most ", kMostBlocks,
                  " blocks, counting repeats (", kAdvice, ")");
    return limits.distinct(check, static_cast<int64_t>(total), kAdvice, [&](int64_t count) {
      const at::Tensor blocks = first_blocks_in(boxes, count);
      return hash_ops::whole_map::distinct(hash_ops::Query(check, blocks, dtype, true).rows, dtype);
    });
  }

  static at::Tensor first_blocks_in(const at::Tensor& boxes, int64_t count) {
    const at::Tensor sizes = boxes.slice(1, kAxes);
    const at::Tensor volumes = sizes.select(1, 0).mul(sizes.select(1, 1)).mul_(sizes.select(1, 2));
    const at::Tensor ends = volumes.cumsum(0);
    const at::Tensor rest = at::arange(count, boxes.options());
    const at::Tensor owners = at::searchsorted(ends, rest, /*out_int32=*/false, /*right=*/true);
    rest.sub_(ends.sub_(volumes).index_select(0, owners));
    std::vector<at::Tensor> coordinates;
    for (int axis = 0; axis < kAxes; ++axis) {
      const at::Tensor size = sizes.select(1, axis).index_select(0, owners);
      coordinates.push_back(
          rest.remainder(size).add_(boxes.select(1, axis).index_select(0, owners)));
      rest.floor_divide_(size);
    }
    return at::stack(coordinates, 1);
  }
};

}  // namespace sceneops::grid_ops::reconstruction
