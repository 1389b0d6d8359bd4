// The ray operators on one device. On Meta they stop once results have their shapes.

#pragma once

#include <ATen/ops/empty.h>

#include "ops/common/tensor_maps.h"
#include "ops/grid/reconstruction.h"
#include "ops/grid/reconstruction/checks.h"
#include "ops/grid/reconstruction/kernels.h"

namespace sceneops::grid_ops::reconstruction {

template <c10::DeviceType kDevice>
class RayOperators {
 public:
  static RaySpans find_near_far(Part rays_o, Part rays_d, Part slots, Part keys, Part live,
                                Part meta, int64_t grid_dim, double t_min, double t_max,
                                double cell_size, at::ArrayRef<double> origin) {
    const Grid grid("grid_ray_find_near_far", slots, keys, live, meta,
                    {grid_dim, cell_size, origin});
    check_near_far(grid, rays_o, rays_d, t_min, t_max);
    const at::Tensor nears = allocate({rays_o.sym_size(0)}, at::kFloat, rays_o);
    const at::Tensor fars = allocate({rays_o.sym_size(0)}, at::kFloat, rays_o);
    if constexpr (kComputes) {
      const Occupied occupied(grid);
      if (rays_o.size(0) == 0) return {nears, fars};
      const PackedRays packed(rays_o, rays_d);
      const double step = 0.5 * static_cast<double>(grid_dim) * cell_size;
      const auto steps = std::min(std::ceil((t_max - t_min) / step), NearFarJob::kMostSteps);
      NearFarJob job{occupied.job,
                     packed.rays(),
                     t_min,
                     t_max,
                     step,
                     static_cast<int64_t>(steps),
                     address<float>(nears),
                     address<float>(fars)};
      if (job.steps > 0 && job.time(job.steps - 1) >= static_cast<float>(t_max)) --job.steps;
      Device::find_near_far(keys.device(), job);
    }
    return {nears, fars};
  }

  static RaySamples sample(Part rays_o, Part rays_d, Part rays_near, Part rays_far, Part slots,
                           Part keys, Part live, Part meta, int64_t grid_dim,
                           int64_t max_samples_per_ray, double cell_size,
                           at::ArrayRef<double> origin) {
    constexpr double kLeastStepInCells = 0.7;
    const Grid grid("grid_ray_sample", slots, keys, live, meta, {grid_dim, cell_size, origin});
    check_ray_sample(grid, rays_o, rays_d, rays_near, rays_far, max_samples_per_ray);
    require_waiting(grid.check, keys.device());
    const PackedRays packed(rays_o, rays_d);
    const at::Tensor nears = packed.in_their_type(rays_near);
    const at::Tensor fars = packed.in_their_type(rays_far);
    const at::TensorOptions of_indices = rays_o.options().dtype(at::kLong);
    const at::Tensor prefix = at::empty({rays_o.size(0)}, of_indices);
    const Occupied occupied(grid);
    SampleJob job{occupied.job,
                  packed.rays(),
                  address<void>(nears),
                  address<void>(fars),
                  static_cast<int>(max_samples_per_ray),
                  Constant::of(kLeastStepInCells * cell_size),
                  address<int64_t>(prefix),
                  nullptr,
                  nullptr,
                  nullptr};
    int64_t total = 0;
    if (job.rays.count > 0) {
      Device::count_samples(keys.device(), job);
      total = prefix.cumsum_(0)[-1].item().toLong();
    }
    const at::Tensor ray_indices = at::empty({total}, of_indices);
    const at::Tensor t_nears = at::empty({total}, nears.options());
    const at::Tensor t_fars = at::empty({total}, nears.options());
    job.ray_indices = address<int64_t>(ray_indices);
    job.t_nears = address<void>(t_nears);
    job.t_fars = address<void>(t_fars);
    if (total > 0) Device::write_samples(keys.device(), job);
    return {ray_indices, t_nears, t_fars, prefix};
  }

 private:
  using Device = Kernels<kDevice>;
  static constexpr bool kComputes = kDevice != c10::DeviceType::Meta;

  // The tensors behind Rays: float64 if either is, and else float32.
  struct PackedRays {
    PackedRays(Part rays_o, Part rays_d)
        : is_double(rays_o.scalar_type() == at::kDouble || rays_d.scalar_type() == at::kDouble),
          origins(in_their_type(rays_o)),
          directions(in_their_type(rays_d)) {}

    at::Tensor in_their_type(const at::Tensor& tensor) const {
      return packed(tensor.detach(), is_double ? at::kDouble : at::kFloat);
    }

    Rays rays() const {
      return {origins.const_data_ptr(), directions.const_data_ptr(), is_double, origins.size(0)};
    }

    bool is_double;
    at::Tensor origins;
    at::Tensor directions;
  };

  // The tensor behind an Occupancy, filled.
  struct Occupied {
    explicit Occupied(const Grid& grid)
        : memory(at::empty({sizeof(Occupancy)}, grid.keys().options().dtype(at::kByte))),
          job{grid.volume(), address<Occupancy>(memory)} {
      Device::occupy(memory.device(), job);
    }

    at::Tensor memory;
    OccupancyJob job;
  };
};

}  // namespace sceneops::grid_ops::reconstruction
