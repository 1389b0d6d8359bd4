// The ray operators on one device. On Meta they stop once results have their shapes.

#pragma once

#include <ATen/ops/empty.h>

#include "ops/common/torch/tensors.h"
#include "ops/grid/reconstruction.h"
#include "ops/grid/reconstruction/checks.h"
#include "ops/grid/reconstruction/kernels.h"

namespace sceneops::grid_ops::reconstruction {

template <c10::DeviceType kDevice>
class RayOperators {
 public:
  static RaySpans find_near_far(Part rays_o, Part rays_d, Part slots, Part keys, Part live,
                                Part meta, int64_t grid_dim, double t_min, double t_max,
                                double cell_size, at::ArrayRef<double> origin, bool tight) {
    const Grid grid("grid_ray_find_near_far", slots, keys, live, meta,
                    {grid_dim, cell_size, origin});
    check_near_far(grid, rays_o, rays_d, t_min, t_max);
    const at::ScalarType real = type_of_times(rays_o, rays_d);
    const at::Tensor nears = allocate({rays_o.sym_size(0)}, real, rays_o);
    const at::Tensor fars = allocate({rays_o.sym_size(0)}, real, rays_o);
    if constexpr (kComputes) {
      const Occupied occupied(grid);
      if (rays_o.size(0) == 0) return {nears, fars};
      const PackedRays packed(rays_o, rays_d);
      const double far_step = tight ? 0 : 0.5 * static_cast<double>(grid_dim) * cell_size;
      Device::find_near_far(keys.device(), {occupied.job, packed.rays(), t_min, t_max, far_step,
                                            address<void>(nears), address<void>(fars)});
    }
    return {nears, fars};
  }

  static RaySamples sample(Part rays_o, Part rays_d, Part rays_near, Part rays_far, Part slots,
                           Part keys, Part live, Part meta, int64_t grid_dim,
                           int64_t max_samples_per_ray, double cell_size,
                           at::ArrayRef<double> origin) {
    const Grid grid("grid_ray_sample", slots, keys, live, meta, {grid_dim, cell_size, origin});
    check_ray_sample(grid, rays_o, rays_d, rays_near, rays_far, max_samples_per_ray);
    require_waiting(grid.check, keys.device());
    const PackedRays packed(rays_o, rays_d);
    const at::Tensor nears = packed.in_their_type(rays_near);
    const at::Tensor fars = packed.in_their_type(rays_far);
    const at::TensorOptions of_indices = rays_o.options().dtype(at::kLong);
    const at::Tensor prefix = at::empty({rays_o.size(0)}, of_indices);
    const int64_t segment_bytes =
        packed.type == at::kDouble ? sizeof(Segment<double>) : sizeof(Segment<float>);
    const at::Tensor segments =
        allocate({SampleJob::kKeptSegments, rays_o.size(0), segment_bytes}, at::kByte, rays_o);
    const Occupied occupied(grid);
    SampleJob job{occupied.job,
                  packed.rays(),
                  address<void>(nears),
                  address<void>(fars),
                  static_cast<int>(max_samples_per_ray),
                  address<void>(segments),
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

  static at::ScalarType type_of_times(Part rays_o, Part rays_d) {
    const bool is_double =
        rays_o.scalar_type() == at::kDouble || rays_d.scalar_type() == at::kDouble;
    return is_double ? at::kDouble : at::kFloat;
  }

  // The tensors behind Rays.
  struct PackedRays {
    PackedRays(Part rays_o, Part rays_d)
        : type(type_of_times(rays_o, rays_d)),
          origins(in_their_type(rays_o)),
          directions(in_their_type(rays_d)) {}

    at::Tensor in_their_type(const at::Tensor& tensor) const {
      return contiguous_as(tensor.detach(), type);
    }

    Rays rays() const {
      return {origins.const_data_ptr(), directions.const_data_ptr(), type == at::kDouble,
              origins.size(0)};
    }

    at::ScalarType type;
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
