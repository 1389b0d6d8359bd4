// One check for each operator, shared by CPU, CUDA and the fake kernels.

#pragma once

#include "ops/grid/checks.h"
#include "ops/grid/reconstruction/volume.h"

namespace sceneops::grid_ops::reconstruction {

using Part = const at::Tensor&;

// A grid's map and geometry, checked and guarded, while a call lasts.
class Grid {
 public:
  Grid(std::string_view operator_name, Part slots, Part keys, Part live, Part meta,
       const Geometry& geometry, hash_ops::Access access = hash_ops::Access::kRead);

  Volume volume() const { return {geometry_.lattice(), map_.table(check)}; }
  const at::Tensor& keys() const { return map_.keys; }

  void check_device(std::string_view name, const at::Tensor& tensor) const;
  // (capacity, cells), or with `has_channels` (capacity, cells, F).
  void check_cells(std::string_view name, const at::Tensor& field, bool has_channels) const;

  const ArgumentChecker check;

 private:
  hash_ops::State map_;
  Geometry geometry_;
};

// Raises while a CUDA graph is captured.
void require_waiting(const ArgumentChecker& check, c10::Device device);

void check_near_far(const Grid& grid, Part rays_o, Part rays_d, double t_min, double t_max);
void check_ray_sample(const Grid& grid, Part rays_o, Part rays_d, Part rays_near, Part rays_far,
                      int64_t max_samples_per_ray);
void check_places(const Grid& grid, Part picks, Part fractions);
void check_convolution(const Grid& grid, Part inputs, Part weights);
void check_gaussian_filter(const Grid& grid, Part inputs, int64_t size, double sigma);
void check_marching_cubes(const Grid& grid, Part tsdfs, Part weights, double iso_value,
                          double weight_thr);
void check_integrate(const Grid& grid, Part embeddings, Part depth, Part intrinsics,
                     Part world_to_camera, double truncation, Part color, double depth_scale,
                     std::optional<double> depth_max);
// Raises if half-precision means have taken all the samples that they can. It waits once for those.
void require_room_in_means(const Grid& grid, Part embeddings, Part live);
void check_depth_blocks(Part depth, Part intrinsics, Part world_to_camera, int64_t grid_dim,
                        at::ScalarType dtype, double truncation, double depth_scale,
                        std::optional<double> depth_max, double cell_size,
                        at::ArrayRef<double> origin, int64_t extent, at::IntArrayRef extents,
                        int64_t max_blocks);

}  // namespace sceneops::grid_ops::reconstruction
