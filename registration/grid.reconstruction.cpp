// The schemas and dispatch entries of the grid's reconstruction operators. Saved models leave
// default arguments out, so a default here is part of the file format.

#include <torch/library.h>

#include "ops/grid/reconstruction/filter_operators.h"
#include "ops/grid/reconstruction/fusion_operators.h"
#include "ops/grid/reconstruction/mesh_operator.h"
#include "ops/grid/reconstruction/placing_operators.h"
#include "ops/grid/reconstruction/ray_operators.h"
#include "registration/devices.h"
#include "registration/schemas.h"

namespace sceneops::grid_ops::reconstruction {
namespace {

template <c10::DeviceType kDevice>
void register_device(torch::Library& m) {
  m.impl("grid_ray_find_near_far", &RayOperators<kDevice>::find_near_far);
  m.impl("_grid_place_samples", &place_samples<kDevice>);
  m.impl("grid_convolution", &FilterOperators<kDevice>::convolution);
  m.impl("grid_gaussian_filter", &FilterOperators<kDevice>::gaussian_filter);
  m.impl("grid_gaussian_filter_", &FilterOperators<kDevice>::gaussian_filter_in_place);
  m.impl("grid_integrate_", &FusionOperators<kDevice>::integrate);
  // Only Python can give a fake tensor a size that depends on data.
  if constexpr (kDevice != c10::DeviceType::Meta) {
    m.impl("grid_ray_sample", &RayOperators<kDevice>::sample);
    m.impl("grid_marching_cubes", &marching_cubes<kDevice>);
    m.impl("grid_depth_blocks", &FusionOperators<kDevice>::depth_blocks);
  }
}

// These let the fake kernels in Python share the checks.

void only_check_ray_sample(Part rays_o, Part rays_d, Part rays_near, Part rays_far, Part slots,
                           Part keys, Part live, Part meta, int64_t grid_dim,
                           int64_t max_samples_per_ray, double cell_size,
                           at::ArrayRef<double> origin) {
  const Grid grid("grid_ray_sample", slots, keys, live, meta, {grid_dim, cell_size, origin});
  check_ray_sample(grid, rays_o, rays_d, rays_near, rays_far, max_samples_per_ray);
}

void only_check_marching_cubes(Part tsdfs, Part weights, Part slots, Part keys, Part live,
                               Part meta, int64_t grid_dim, double iso_value, double weight_thr,
                               bool /*vertices_only*/, double cell_size,
                               at::ArrayRef<double> origin) {
  const Grid grid("grid_marching_cubes", slots, keys, live, meta, {grid_dim, cell_size, origin});
  check_marching_cubes(grid, tsdfs, weights, iso_value, weight_thr);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(sceneops, m) {
  const std::string grid = "Tensor slots, Tensor keys, Tensor live, Tensor meta, int grid_dim";
  const std::string placed = ", float cell_size=1.0, float[] origin=[]";
  const std::string frame = "Tensor depth, Tensor intrinsics, Tensor world_to_camera, ";

  m.def(joined_schema("grid_ray_find_near_far(Tensor rays_o, Tensor rays_d, ", grid,
                      ", float t_min, float t_max", placed,
                      ", bool tight=False) -> (Tensor near, Tensor far)"),
        kCompilable);
  // TorchScript heeds the tag only on torch's own operators. It would merge or fold these calls
  // unless it took them to have side effects.
  c10::FunctionSchema random = joined_schema("grid_uniform_sample(SymInt num_samples, ", grid,
                                             ", ScalarType dtype", placed, ") -> Tensor");
  random.setAliasAnalysis(c10::AliasAnalysisKind::CONSERVATIVE);
  m.def(std::move(random), &uniform_sample,
        {at::Tag::pt2_compliant_tag, at::Tag::nondeterministic_seeded});
  m.def(joined_schema("_grid_place_samples(Tensor picks, Tensor fractions, ", grid,
                      ", float cell_size, float[] origin) -> Tensor"),
        kSynchronizing);
  m.def(joined_schema("grid_convolution(Tensor inputs, Tensor weights, ", grid, ") -> Tensor"),
        kCompilable);
  m.def(joined_schema("grid_gaussian_filter(Tensor inputs, ", grid,
                      ", int size, float sigma) -> Tensor"),
        kCompilable);
  m.def(joined_schema("grid_gaussian_filter_(Tensor(a!) embeddings, ", grid,
                      ", int size, float sigma) -> ()"),
        kCompilable);
  m.def(joined_schema("grid_integrate_(Tensor(a!) embeddings, ", frame, grid,
                      ", float truncation, Tensor? color=None, float depth_scale=1.0", placed,
                      ", float? depth_max=None) -> ()"),
        kSynchronizing);

  const std::string ray_sample =
      "grid_ray_sample(Tensor rays_o, Tensor rays_d, Tensor rays_near, Tensor rays_far, " + grid +
      ", int max_samples_per_ray" + placed + ") -> ";
  const std::string marching_cubes =
      "grid_marching_cubes(Tensor tsdfs, Tensor weights, " + grid +
      ", float iso_value=0.0, float weight_thr=1.0, bool vertices_only=False" + placed + ") -> ";
  const std::string depth_blocks = "grid_depth_blocks(" + frame +
                                   "int grid_dim, ScalarType dtype, float truncation, " +
                                   "float depth_scale=1.0, float? depth_max=None" + placed +
                                   ", int extent=0, int[3] extents=[], int max_blocks=0) -> ";
  m.def(joined_schema("_check_", ray_sample, "()"), &only_check_ray_sample);
  m.def(joined_schema("_check_", marching_cubes, "()"), &only_check_marching_cubes);
  m.def(joined_schema("_check_", depth_blocks, "()"), &check_depth_blocks);

  m.set_python_module("sceneops._grid_fakes");
  m.def(joined_schema(ray_sample,
                      "(Tensor ray_indices, Tensor t_nears, Tensor t_fars, Tensor prefix)"),
        kSizedByData);
  m.def(joined_schema(marching_cubes, "(Tensor vertices, Tensor triangles)"), kSizedByData);
  m.def(joined_schema(depth_blocks, "Tensor"), kSizedByData);
}

SCENEOPS_REGISTER_DEVICES(register_device)

TORCH_LIBRARY_IMPL(sceneops, Autograd, m) {
  skip_autograd(m, {"grid_ray_find_near_far", "grid_ray_sample", "_grid_place_samples",
                    "grid_convolution", "grid_gaussian_filter", "grid_gaussian_filter_",
                    "grid_marching_cubes", "grid_integrate_", "grid_depth_blocks"});
}

}  // namespace sceneops::grid_ops::reconstruction
