// grid_integrate_: TSDF fusion of one depth image into the live blocks, under the map's write lock.

#include <ATen/MemoryOverlap.h>
#include <ATen/ops/cat.h>

#include "ops/common/torch/operator.h"
#include "ops/grid/reconstruction.h"
#include "ops/grid/reconstruction/checks.h"
#include "ops/grid/reconstruction/frame.h"
#include "ops/grid/reconstruction/kernels.h"

namespace sceneops {
namespace grid_ops {
namespace {

// Raises if half-precision means have taken all the samples that they can. It waits once for those.
void check_room_in_means(const ArgumentChecker& check, const at::Tensor& embeddings,
                         const at::Tensor& live) {
  if (embeddings.element_size() > 2 || !may_synchronize(embeddings.device())) return;
  // An eighth of what each type can count. A later sample's update would mostly round away.
  const int most = embeddings.scalar_type() == at::kHalf ? 256 : 32;
  const at::Tensor is_full = embeddings.detach().select(2, kWeightChannel).ge(most).any(1);
  check.require(!is_full.logical_and(live).any().item<bool>(), "embeddings",
                ArgumentChecker::dtype_name(embeddings.scalar_type()),
                "be float32 or float64, as with grid.float(), to average more than ", most,
                " frames in a cell");
}

void integrate_kernel(const at::Tensor& embeddings, const at::Tensor& depth,
                      const at::Tensor& intrinsics, const at::Tensor& world_to_camera,
                      const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& live,
                      const at::Tensor& meta, int64_t grid_dim, double truncation,
                      const std::optional<at::Tensor>& color, double depth_scale, double cell_size,
                      at::ArrayRef<double> origin, std::optional<double> depth_max) {
  const Grid grid("grid_integrate_", slots, keys, live, meta, {grid_dim, cell_size, origin},
                  hash_ops::Access::kWrite);
  const ArgumentChecker& check = grid.check;
  const at::Tensor rgb = color.value_or(at::Tensor());
  grid.check_cells("embeddings", embeddings, true);
  check.floating("embeddings", embeddings);
  check.require(embeddings.sym_size(2) >= (rgb.defined() ? kColouredChannels : kPlainChannels),
                "embeddings", embeddings.sym_sizes(), "have at least ",
                rgb.defined() ? "5 channels, for distance, weight and RGB"
                              : "2 channels, for distance and weight");
  grid.check_device("depth", depth);
  check_frame(check, depth, intrinsics, world_to_camera, truncation, depth_scale, depth_max);
  if (rgb.defined()) {
    check.shape("color", rgb, {depth.sym_size(0), depth.sym_size(1), 3}, "depth with 3 channels");
    check.require_dtype(rgb.scalar_type() == at::kByte || rgb.is_floating_point(), "color", rgb,
                        "have dtype uint8 or a floating one");
    grid.check_device("color", rgb);
  }
  if (embeddings.is_meta()) return;

  check.require(at::has_internal_overlap(embeddings) != at::MemOverlap::Yes, "embeddings",
                embeddings.strides(), "have strides that give each value its own memory");
  const Volume volume = grid.volume();
  Affine projection{};
  at::Tensor camera;  // During a capture the host cannot read GPU matrices, so a kernel does.
  if ((intrinsics.is_cpu() && world_to_camera.is_cpu()) || may_synchronize(keys.device())) {
    projection = checked_camera(check, intrinsics, world_to_camera).projection(volume);
  } else {
    check.require(intrinsics.device() == world_to_camera.device(), "intrinsics",
                  intrinsics.device(),
                  "be on the device of world_to_camera while a CUDA graph is captured");
    camera = at::cat({flat_doubles(intrinsics), flat_doubles(world_to_camera)});
  }
  if (depth.numel() == 0) return;
  check_room_in_means(check, embeddings, live);

  const at::Tensor depths = readable_depths(depth);
  const at::Tensor colours = rgb.defined() ? readable_pixels(rgb) : rgb;
  announce_write(embeddings);
  const IntegrateParams params{volume,
                               address<void>(embeddings),
                               dtype_of(embeddings),
                               {embeddings.stride(0), embeddings.stride(1), embeddings.stride(2)},
                               embeddings.size(2) >= kColouredChannels,
                               depth_image_of(depths, depth_scale, depth_max),
                               image_of(colours),
                               Constant::of(truncation),
                               Constant::of(depth_scale),
                               projection};
  on_device(keys.device(),
            [&](auto device) { integrate(device, params, address<Camera>(camera)); });
}

}  // namespace
}  // namespace grid_ops

void grid_integrate_(const at::Tensor& embeddings, const at::Tensor& depth,
                     const at::Tensor& intrinsics, const at::Tensor& world_to_camera,
                     const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& live,
                     const at::Tensor& meta, int64_t grid_dim, double truncation,
                     const std::optional<at::Tensor>& color, double depth_scale, double cell_size,
                     at::ArrayRef<double> origin, std::optional<double> depth_max) {
  call<grid_integrate_>(embeddings, depth, intrinsics, world_to_camera, slots, keys, live, meta,
                        grid_dim, truncation, color, depth_scale, cell_size, origin, depth_max);
}

template <>
Implementation<grid_integrate_> implementation() {
  return {.kernel = grid_ops::integrate_kernel, .skips_autograd = true};
}

}  // namespace sceneops
