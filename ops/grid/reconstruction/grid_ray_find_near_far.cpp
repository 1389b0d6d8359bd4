// grid_ray_find_near_far: builds the occupancy bitmap, and traverses each ray from both ends.

#include "ops/common/torch/operator.h"
#include "ops/grid/reconstruction.h"
#include "ops/grid/reconstruction/checks.h"
#include "ops/grid/reconstruction/kernels.h"

namespace sceneops {
namespace grid_ops {
namespace {

RaySpans near_far_kernel(const at::Tensor& rays_o, const at::Tensor& rays_d,
                         const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& live,
                         const at::Tensor& meta, int64_t grid_dim, double t_min, double t_max,
                         double cell_size, at::ArrayRef<double> origin, bool tight) {
  const Grid grid("grid_ray_find_near_far", slots, keys, live, meta, {grid_dim, cell_size, origin});
  const at::ScalarType type = check_rays(grid, rays_o, rays_d);
  grid.check.require(fits_float32(t_min), "t_min", t_min, "be finite in float32");
  grid.check.require(t_max >= t_min, "t_max", t_max, "be at least t_min, ", t_min);

  const at::Tensor nears = allocate({rays_o.sym_size(0)}, type, rays_o);
  const at::Tensor fars = allocate({rays_o.sym_size(0)}, type, rays_o);
  if (rays_o.is_meta()) return {nears, fars};
  const Volume volume = grid.volume();
  if (rays_o.size(0) == 0) return {nears, fars};

  const at::Tensor bitmap = allocate({int64_t{sizeof(Occupancy)}}, at::kByte, keys);
  const at::Tensor origins = contiguous_as(rays_o.detach(), type);
  const at::Tensor directions = contiguous_as(rays_d.detach(), type);
  const OccupancyParams occupancy{volume, address<Occupancy>(bitmap)};
  const double far_step = tight ? 0 : 0.5 * static_cast<double>(grid_dim) * cell_size;
  const NearFarParams params{occupancy,
                             rays_of(origins, directions),
                             t_min,
                             t_max,
                             far_step,
                             address<void>(nears),
                             address<void>(fars)};
  on_device(keys.device(), [&](auto device) { find_near_far(device, params); });
  return {nears, fars};
}

}  // namespace
}  // namespace grid_ops

RaySpans grid_ray_find_near_far(const at::Tensor& rays_o, const at::Tensor& rays_d,
                                const at::Tensor& slots, const at::Tensor& keys,
                                const at::Tensor& live, const at::Tensor& meta, int64_t grid_dim,
                                double t_min, double t_max, double cell_size,
                                at::ArrayRef<double> origin, bool tight) {
  return call<grid_ray_find_near_far>(rays_o, rays_d, slots, keys, live, meta, grid_dim, t_min,
                                      t_max, cell_size, origin, tight);
}

template <>
Implementation<grid_ray_find_near_far> implementation() {
  return {.kernel = grid_ops::near_far_kernel, .skips_autograd = true};
}

}  // namespace sceneops
