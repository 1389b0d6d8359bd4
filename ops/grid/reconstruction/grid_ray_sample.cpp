// grid_ray_sample: one pass counts each ray's intervals, a prefix sum places them, and a second
// pass writes them.

#include "ops/common/torch/capture.h"
#include "ops/common/torch/operator.h"
#include "ops/grid/reconstruction.h"
#include "ops/grid/reconstruction/checks.h"
#include "ops/grid/reconstruction/kernels.h"

namespace sceneops {
namespace grid_ops {
namespace {

// Returns the dtype of the times.
at::ScalarType check_ray_sample(const Grid& grid, const at::Tensor& rays_o,
                                const at::Tensor& rays_d, const at::Tensor& rays_near,
                                const at::Tensor& rays_far, int64_t max_samples_per_ray) {
  // Float32 counts this many steps exactly.
  constexpr int64_t kMaxSamples = 1 << 24;
  const at::ScalarType type = check_rays(grid, rays_o, rays_d);
  const auto check_times = [&](std::string_view name, const at::Tensor& times) {
    grid.check.require(times.dim() == 1 && are_equal(times.sym_size(0), rays_o.sym_size(0)), name,
                       times.sym_sizes(), "have shape (", rays_o.sym_size(0), ",)");
    check_real(grid.check, name, times);
    grid.check_device(name, times);
  };
  check_times("rays_near", rays_near);
  check_times("rays_far", rays_far);
  grid.check.between("max_samples_per_ray", max_samples_per_ray, 1, kMaxSamples);
  return type;
}

void only_check_ray_sample(const at::Tensor& rays_o, const at::Tensor& rays_d,
                           const at::Tensor& rays_near, const at::Tensor& rays_far,
                           const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& live,
                           const at::Tensor& meta, int64_t grid_dim, int64_t max_samples_per_ray,
                           double cell_size, at::ArrayRef<double> origin) {
  const Grid grid("grid_ray_sample", slots, keys, live, meta, {grid_dim, cell_size, origin});
  check_ray_sample(grid, rays_o, rays_d, rays_near, rays_far, max_samples_per_ray);
}

RaySamples ray_sample_kernel(const at::Tensor& rays_o, const at::Tensor& rays_d,
                             const at::Tensor& rays_near, const at::Tensor& rays_far,
                             const at::Tensor& slots, const at::Tensor& keys,
                             const at::Tensor& live, const at::Tensor& meta, int64_t grid_dim,
                             int64_t max_samples_per_ray, double cell_size,
                             at::ArrayRef<double> origin) {
  const Grid grid("grid_ray_sample", slots, keys, live, meta, {grid_dim, cell_size, origin});
  const at::ScalarType type =
      check_ray_sample(grid, rays_o, rays_d, rays_near, rays_far, max_samples_per_ray);
  check_not_capturing(grid.check.operator_name(), keys.device());

  const at::Tensor origins = contiguous_as(rays_o.detach(), type);
  const at::Tensor directions = contiguous_as(rays_d.detach(), type);
  const at::Tensor nears = contiguous_as(rays_near.detach(), type);
  const at::Tensor fars = contiguous_as(rays_far.detach(), type);
  const int64_t rays = origins.size(0);
  const int64_t segment_bytes =
      type == at::kDouble ? sizeof(Segment<double>) : sizeof(Segment<float>);
  const at::Tensor prefix = allocate({rays}, at::kLong, keys);
  const at::Tensor segments =
      allocate({RaySampleParams::kKeptSegments, rays, segment_bytes}, at::kByte, keys);
  const at::Tensor bitmap = allocate({int64_t{sizeof(Occupancy)}}, at::kByte, keys);
  const OccupancyParams occupancy{grid.volume(), address<Occupancy>(bitmap)};
  RaySampleParams params{occupancy,
                         rays_of(origins, directions),
                         address<void>(nears),
                         address<void>(fars),
                         static_cast<int>(max_samples_per_ray),
                         address<void>(segments),
                         address<int64_t>(prefix)};
  if (rays > 0) on_device(keys.device(), [&](auto device) { count_samples(device, params); });

  const int64_t total = rays > 0 ? prefix.cumsum_(0)[-1].item().toLong() : 0;
  const at::Tensor ray_indices = allocate({total}, at::kLong, keys);
  const at::Tensor t_nears = allocate({total}, type, keys);
  const at::Tensor t_fars = allocate({total}, type, keys);
  params.ray_indices = address<int64_t>(ray_indices);
  params.t_nears = address<void>(t_nears);
  params.t_fars = address<void>(t_fars);
  if (total > 0) on_device(keys.device(), [&](auto device) { write_samples(device, params); });
  return {ray_indices, t_nears, t_fars, prefix};
}

}  // namespace
}  // namespace grid_ops

RaySamples grid_ray_sample(const at::Tensor& rays_o, const at::Tensor& rays_d,
                           const at::Tensor& rays_near, const at::Tensor& rays_far,
                           const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& live,
                           const at::Tensor& meta, int64_t grid_dim, int64_t max_samples_per_ray,
                           double cell_size, at::ArrayRef<double> origin) {
  return call<grid_ray_sample>(rays_o, rays_d, rays_near, rays_far, slots, keys, live, meta,
                               grid_dim, max_samples_per_ray, cell_size, origin);
}

template <>
Implementation<grid_ray_sample> implementation() {
  return {.kernel = grid_ops::ray_sample_kernel,
          .skips_autograd = true,
          .check = grid_ops::only_check_ray_sample};
}

}  // namespace sceneops
