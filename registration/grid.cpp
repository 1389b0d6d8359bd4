// Positions are computed in float32 at least, whatever their dtype, so autocast has no policy here.

#include "ops/grid/grid.h"

#include "ops/grid/checks.h"
#include "ops/grid/reconstruction.h"
#include "registration/define.h"

namespace sceneops {

TORCH_LIBRARY_FRAGMENT(sceneops, m) {
  using c10::str;
  constexpr auto kConservative = c10::AliasAnalysisKind::CONSERVATIVE;
  const std::string lookup = "Tensor x, Tensor slots, Tensor keys, Tensor meta, int grid_dim";
  const std::string grid = "Tensor slots, Tensor keys, Tensor live, Tensor meta, int grid_dim";
  const std::string geometry = ", float cell_size=1.0, float[] origin=[]";
  const std::string limits = ", int extent=0, int[3] extents=[], int max_blocks=0";
  const std::string frame = "Tensor depth, Tensor intrinsics, Tensor world_to_camera, ";

  define<grid_query>(
      m, str("grid_query(", lookup,
             ") -> (Tensor grid_indices, Tensor cell_indices, Tensor offsets, Tensor masks)"));
  define<_grid_locate>(m, str("_grid_locate(", lookup, ") -> (Tensor, Tensor, Tensor)"));
  define<grid_interpolate>(m, str("grid_interpolate(Tensor embeddings, ", lookup,
                                  R"(, str interpolation="smooth_step")", geometry,
                                  ", bool mask_all_corners=False, Tensor? geometry=None) -> "
                                  "(Tensor features, Tensor masks)"));
  define<_grid_interpolate>(
      m, str("_grid_interpolate(Tensor embeddings, ", lookup,
             ", str interpolation, float cell_size, float[] origin, bool mask_all_corners, "
             "bool[2] keep) -> (Tensor, Tensor, Tensor, Tensor)"));
  define<_grid_blend>(
      m,
      "_grid_blend(Tensor field, Tensor x, Tensor blocks, Tensor grad, Tensor? direction, "
      "Tensor? slopes, int grid_dim, str interpolation, float cell_size, float[] origin, "
      "bool[3] output_mask) -> (Tensor, Tensor, Tensor)");
  define<grid_cell_to_world>(
      m, str("grid_cell_to_world(Tensor cells, ScalarType dtype", geometry, ") -> Tensor"),
      kSynchronizing);
  // Conservative, or TorchScript would delete the call.
  m.def(
      torch::schema("_check_stored_geometry(Tensor stored, float cell_size, float[] origin) -> ()",
                    kConservative),
      &grid_ops::check_stored_geometry);
  m.def(
      "_check_grid_blocks(Tensor points, int grid_dim, ScalarType dtype, int dilation, "
      "float cell_size, float[] origin, int extent, int[3] extents=[], int max_blocks=0) -> ()",
      &grid_ops::check_grid_blocks);

  define<grid_ray_find_near_far>(m, str("grid_ray_find_near_far(Tensor rays_o, Tensor rays_d, ",
                                        grid, ", float t_min, float t_max", geometry,
                                        ", bool tight=False) -> (Tensor near, Tensor far)"));
  // TorchScript heeds the tag only on torch's own operators, and would merge or fold these calls.
  define<grid_uniform_sample>(m,
                              str("grid_uniform_sample(SymInt num_samples, ", grid,
                                  ", ScalarType dtype", geometry, ") -> Tensor"),
                              {at::Tag::pt2_compliant_tag, at::Tag::nondeterministic_seeded},
                              kConservative);
  define<_grid_place_samples>(m,
                              str("_grid_place_samples(Tensor picks, Tensor fractions, ", grid,
                                  ", float cell_size, float[] origin) -> Tensor"),
                              kSynchronizing);
  define<grid_convolution>(
      m, str("grid_convolution(Tensor inputs, Tensor weights, ", grid, ") -> Tensor"));
  define<grid_gaussian_filter>(
      m, str("grid_gaussian_filter(Tensor inputs, ", grid, ", int size, float sigma) -> Tensor"));
  define<grid_gaussian_filter_>(m, str("grid_gaussian_filter_(Tensor(a!) embeddings, ", grid,
                                       ", int size, float sigma) -> ()"));
  define<grid_integrate_>(m,
                          str("grid_integrate_(Tensor(a!) embeddings, ", frame, grid,
                              ", float truncation, Tensor? color=None, float depth_scale=1.0",
                              geometry, ", float? depth_max=None) -> ()"),
                          kSynchronizing);

  m.set_python_module("sceneops._grid_fakes");  // For every later definition.
  define<grid_blocks>(
      m,
      str("grid_blocks(Tensor points, int grid_dim, ScalarType dtype, int dilation=1, ",
          "bool bidirectional=False", geometry, limits, ") -> Tensor"),
      kSizedByData);
  define<grid_depth_blocks>(
      m,
      str("grid_depth_blocks(", frame, "int grid_dim, ScalarType dtype, float truncation, ",
          "float depth_scale=1.0, float? depth_max=None", geometry, limits, ") -> Tensor"),
      kSizedByData);
  define<grid_ray_sample>(
      m,
      str("grid_ray_sample(Tensor rays_o, Tensor rays_d, Tensor rays_near, Tensor rays_far, ", grid,
          ", int max_samples_per_ray", geometry,
          ") -> (Tensor ray_indices, Tensor t_nears, Tensor t_fars, Tensor prefix)"),
      kSizedByData);
  define<grid_marching_cubes>(
      m,
      str("grid_marching_cubes(Tensor tsdfs, Tensor weights, ", grid,
          ", float iso_value=0.0, float weight_thr=1.0, bool vertices_only=False", geometry,
          ") -> (Tensor vertices, Tensor triangles)"),
      kSizedByData);
}

}  // namespace sceneops
