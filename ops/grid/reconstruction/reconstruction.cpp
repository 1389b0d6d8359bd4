// The public functions go through the dispatcher, so C++ callers get tracing.

#include "ops/grid/reconstruction.h"

#include "ops/common/find_operator.h"

namespace sceneops {

RaySpans grid_ray_find_near_far(const at::Tensor& rays_o, const at::Tensor& rays_d,
                                const at::Tensor& slots, const at::Tensor& keys,
                                const at::Tensor& live, const at::Tensor& meta, int64_t grid_dim,
                                double t_min, double t_max, double cell_size,
                                at::ArrayRef<double> origin, bool tight) {
  static const auto op = find_operator("sceneops::grid_ray_find_near_far", grid_ray_find_near_far);
  return op.call(rays_o, rays_d, slots, keys, live, meta, grid_dim, t_min, t_max, cell_size, origin,
                 tight);
}

RaySamples grid_ray_sample(const at::Tensor& rays_o, const at::Tensor& rays_d,
                           const at::Tensor& rays_near, const at::Tensor& rays_far,
                           const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& live,
                           const at::Tensor& meta, int64_t grid_dim, int64_t max_samples_per_ray,
                           double cell_size, at::ArrayRef<double> origin) {
  static const auto op = find_operator("sceneops::grid_ray_sample", grid_ray_sample);
  return op.call(rays_o, rays_d, rays_near, rays_far, slots, keys, live, meta, grid_dim,
                 max_samples_per_ray, cell_size, origin);
}

at::Tensor grid_uniform_sample(c10::SymInt num_samples, const at::Tensor& slots,
                               const at::Tensor& keys, const at::Tensor& live,
                               const at::Tensor& meta, int64_t grid_dim, at::ScalarType dtype,
                               double cell_size, at::ArrayRef<double> origin) {
  static const auto op = find_operator("sceneops::grid_uniform_sample", grid_uniform_sample);
  return op.call(std::move(num_samples), slots, keys, live, meta, grid_dim, dtype, cell_size,
                 origin);
}

at::Tensor grid_convolution(const at::Tensor& inputs, const at::Tensor& weights,
                            const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& live,
                            const at::Tensor& meta, int64_t grid_dim) {
  static const auto op = find_operator("sceneops::grid_convolution", grid_convolution);
  return op.call(inputs, weights, slots, keys, live, meta, grid_dim);
}

at::Tensor grid_gaussian_filter(const at::Tensor& inputs, const at::Tensor& slots,
                                const at::Tensor& keys, const at::Tensor& live,
                                const at::Tensor& meta, int64_t grid_dim, int64_t size,
                                double sigma) {
  static const auto op = find_operator("sceneops::grid_gaussian_filter", grid_gaussian_filter);
  return op.call(inputs, slots, keys, live, meta, grid_dim, size, sigma);
}

void grid_gaussian_filter_(const at::Tensor& embeddings, const at::Tensor& slots,
                           const at::Tensor& keys, const at::Tensor& live, const at::Tensor& meta,
                           int64_t grid_dim, int64_t size, double sigma) {
  static const auto op = find_operator("sceneops::grid_gaussian_filter_", grid_gaussian_filter_);
  op.call(embeddings, slots, keys, live, meta, grid_dim, size, sigma);
}

GridMesh grid_marching_cubes(const at::Tensor& tsdfs, const at::Tensor& weights,
                             const at::Tensor& slots, const at::Tensor& keys,
                             const at::Tensor& live, const at::Tensor& meta, int64_t grid_dim,
                             double iso_value, double weight_thr, bool vertices_only,
                             double cell_size, at::ArrayRef<double> origin) {
  static const auto op = find_operator("sceneops::grid_marching_cubes", grid_marching_cubes);
  return op.call(tsdfs, weights, slots, keys, live, meta, grid_dim, iso_value, weight_thr,
                 vertices_only, cell_size, origin);
}

void grid_integrate_(const at::Tensor& embeddings, const at::Tensor& depth,
                     const at::Tensor& intrinsics, const at::Tensor& world_to_camera,
                     const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& live,
                     const at::Tensor& meta, int64_t grid_dim, double truncation,
                     const std::optional<at::Tensor>& color, double depth_scale, double cell_size,
                     at::ArrayRef<double> origin, std::optional<double> depth_max) {
  static const auto op = find_operator("sceneops::grid_integrate_", grid_integrate_);
  op.call(embeddings, depth, intrinsics, world_to_camera, slots, keys, live, meta, grid_dim,
          truncation, color, depth_scale, cell_size, origin, depth_max);
}

at::Tensor grid_depth_blocks(const at::Tensor& depth, const at::Tensor& intrinsics,
                             const at::Tensor& world_to_camera, int64_t grid_dim,
                             at::ScalarType dtype, double truncation, double depth_scale,
                             std::optional<double> depth_max, double cell_size,
                             at::ArrayRef<double> origin, int64_t extent, at::IntArrayRef extents,
                             int64_t max_blocks) {
  static const auto op = find_operator("sceneops::grid_depth_blocks", grid_depth_blocks);
  return op.call(depth, intrinsics, world_to_camera, grid_dim, dtype, truncation, depth_scale,
                 depth_max, cell_size, origin, extent, extents, max_blocks);
}

at::Tensor _grid_place_samples(const at::Tensor& picks, const at::Tensor& fractions,
                               const at::Tensor& slots, const at::Tensor& keys,
                               const at::Tensor& live, const at::Tensor& meta, int64_t grid_dim,
                               double cell_size, at::ArrayRef<double> origin) {
  static const auto op = find_operator("sceneops::_grid_place_samples", _grid_place_samples);
  return op.call(picks, fractions, slots, keys, live, meta, grid_dim, cell_size, origin);
}

}  // namespace sceneops
