// From depth images to a mesh, on the grid of ops/grid/grid.h. Each operator takes the four tensors
// of the grid's map and its geometry. No result has a derivative. Float32 positions 2^22 cells or
// more from the world's origin could not tell cells apart, and raise.

#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <tuple>

#include "../common/export.h"

namespace sceneops {

// Near and far. Times are float64 if the origins or the directions are, and else float32.
using RaySpans = std::tuple<at::Tensor, at::Tensor>;
// Each interval's int64 ray, start and end; and the inclusive running count of intervals by ray.
using RaySamples = std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor>;
// (V, 3) world positions, and (T, 3) int64 rows of them.
using GridMesh = std::tuple<at::Tensor, at::Tensor>;

// Where o + t * d first enters a live block and last leaves one, between `t_min` and `t_max`. A
// miss has near -cell_size and far `t_max`. Unless `tight`, far is rounded up to `t_min` plus a
// multiple of half a block. It never waits.
SCENEOPS_API RaySpans grid_ray_find_near_far(const at::Tensor& rays_o, const at::Tensor& rays_d,
                                             const at::Tensor& slots, const at::Tensor& keys,
                                             const at::Tensor& live, const at::Tensor& meta,
                                             int64_t grid_dim, double t_min, double t_max,
                                             double cell_size = 1.0,
                                             at::ArrayRef<double> origin = {}, bool tight = true);

// Cuts all of each ray that lies in live blocks, between near and far, into at most
// `max_samples_per_ray` intervals. A miss of the operator above has none. It waits once.
SCENEOPS_API RaySamples grid_ray_sample(const at::Tensor& rays_o, const at::Tensor& rays_d,
                                        const at::Tensor& rays_near, const at::Tensor& rays_far,
                                        const at::Tensor& slots, const at::Tensor& keys,
                                        const at::Tensor& live, const at::Tensor& meta,
                                        int64_t grid_dim, int64_t max_samples_per_ray,
                                        double cell_size = 1.0, at::ArrayRef<double> origin = {});

// (N, 3) float32 or float64 positions, uniform over the live blocks, from torch's default
// generator. It waits to raise for a grid with no blocks, or with blocks too far away for float32;
// in a CUDA graph, those give NaN.
SCENEOPS_API at::Tensor grid_uniform_sample(c10::SymInt num_samples, const at::Tensor& slots,
                                            const at::Tensor& keys, const at::Tensor& live,
                                            const at::Tensor& meta, int64_t grid_dim,
                                            at::ScalarType dtype, double cell_size = 1.0,
                                            at::ArrayRef<double> origin = {});

// For (C, G^3, F) inputs and (K, K, K, F) weights with z slowest and K odd, each channel's weighted
// sum over the window around each cell. Absent blocks read and give zero. It never waits.
SCENEOPS_API at::Tensor grid_convolution(const at::Tensor& inputs, const at::Tensor& weights,
                                         const at::Tensor& slots, const at::Tensor& keys,
                                         const at::Tensor& live, const at::Tensor& meta,
                                         int64_t grid_dim);

// The same with a separable kernel: the standard normal masses of `size` equal bins of
// [-sigma, sigma], scaled to sum to 1.
SCENEOPS_API at::Tensor grid_gaussian_filter(const at::Tensor& inputs, const at::Tensor& slots,
                                             const at::Tensor& keys, const at::Tensor& live,
                                             const at::Tensor& meta, int64_t grid_dim, int64_t size,
                                             double sigma);
// The same in place, as one step for the threads that share the grid.
SCENEOPS_API void grid_gaussian_filter_(const at::Tensor& embeddings, const at::Tensor& slots,
                                        const at::Tensor& keys, const at::Tensor& live,
                                        const at::Tensor& meta, int64_t grid_dim, int64_t size,
                                        double sigma);

// The surface where (C, G^3) `tsdfs` cross `iso_value`, in the cubes whose 8 corners are finite and
// have weights of `weight_thr` or more. Triangles face rising values. With `vertices_only` there
// are none, and every edge whose two ends qualify and lie strictly on either side has a vertex. It
// waits once.
SCENEOPS_API GridMesh grid_marching_cubes(const at::Tensor& tsdfs, const at::Tensor& weights,
                                          const at::Tensor& slots, const at::Tensor& keys,
                                          const at::Tensor& live, const at::Tensor& meta,
                                          int64_t grid_dim, double iso_value = 0.0,
                                          double weight_thr = 1.0, bool vertices_only = false,
                                          double cell_size = 1.0, at::ArrayRef<double> origin = {});

// Adds an (H, W) image of z * depth_scale, with its (H, W, 3) colours, to the running means in the
// live blocks of `embeddings`: signed distance over truncation, weight, and RGB. Axes are OpenCV's.
// The (3, 3) and (4, 4) or (3, 4) matrices may be on the CPU, and then it waits only for a half
// type, to raise once its means can take no more samples. Depths beyond `depth_max`, in world
// units, are skipped, as are an integer type's greatest value and the integer 65535.
SCENEOPS_API void grid_integrate_(const at::Tensor& embeddings, const at::Tensor& depth,
                                  const at::Tensor& intrinsics, const at::Tensor& world_to_camera,
                                  const at::Tensor& slots, const at::Tensor& keys,
                                  const at::Tensor& live, const at::Tensor& meta, int64_t grid_dim,
                                  double truncation,
                                  const std::optional<at::Tensor>& color = std::nullopt,
                                  double depth_scale = 1.0, double cell_size = 1.0,
                                  at::ArrayRef<double> origin = {},
                                  std::optional<double> depth_max = std::nullopt);

// Distinct (B, 3) blocks that hold every cell within `truncation` of the image's depths, in order
// of first occurrence. It skips the same depths, and the last three arguments are those of
// grid_blocks. It waits up to 6 times, and more to check `max_blocks`.
SCENEOPS_API at::Tensor grid_depth_blocks(const at::Tensor& depth, const at::Tensor& intrinsics,
                                          const at::Tensor& world_to_camera, int64_t grid_dim,
                                          at::ScalarType dtype, double truncation,
                                          double depth_scale = 1.0,
                                          std::optional<double> depth_max = std::nullopt,
                                          double cell_size = 1.0, at::ArrayRef<double> origin = {},
                                          int64_t extent = 0, at::IntArrayRef extents = {},
                                          int64_t max_blocks = 0);

// The part of grid_uniform_sample that is not random. Each int64 pick selects a live block, modulo
// their number, and each row of `fractions` a place in it.
SCENEOPS_API at::Tensor _grid_place_samples(const at::Tensor& picks, const at::Tensor& fractions,
                                            const at::Tensor& slots, const at::Tensor& keys,
                                            const at::Tensor& live, const at::Tensor& meta,
                                            int64_t grid_dim, double cell_size,
                                            at::ArrayRef<double> origin);

}  // namespace sceneops
