// The voxel family's schemas and dispatch entries. Saved models leave default arguments out, so a
// default here is part of the file format.

#include "ops/voxel/voxel.h"

#include <torch/library.h>

#include "ops/voxel/autograd.h"
#include "ops/voxel/group_operators.h"
#include "ops/voxel/pillar_operators.h"
#include "ops/voxel/voxelize_operators.h"
#include "registration/autocast.h"
#include "registration/devices.h"
#include "registration/schemas.h"

namespace sceneops::voxel_ops {
namespace {

template <c10::DeviceType kDevice>
void register_device(torch::Library& m) {
  m.impl("voxelize_dynamic", &VoxelizeOperators<kDevice>::voxelize_dynamic);
  m.impl("voxelize_padded", &VoxelizeOperators<kDevice>::voxelize_padded);
  m.impl("reduce_groups", &GroupOperators<kDevice>::reduce_groups);
  m.impl("gather_voxels", &GroupOperators<kDevice>::gather_voxels);
  m.impl("scatter_pillars", &PillarOperators<kDevice>::scatter_pillars);
  m.impl("_reduce_max_backward", &GroupOperators<kDevice>::reduce_max_backward);
  m.impl("_scatter_pillars_backward", &PillarOperators<kDevice>::scatter_pillars_backward);
  // Only Python can give a fake tensor a size that depends on data.
  if constexpr (kDevice != c10::DeviceType::Meta) {
    m.impl("voxelize", &VoxelizeOperators<kDevice>::voxelize);
    m.impl("group_points", &GroupOperators<kDevice>::group_points);
  }
}

// Points take float32. Features keep their dtype, since half types are summed in float32 anyway.
template <c10::DeviceType kDevice, auto kVoxelize>
auto autocast_points(const at::Tensor& points, at::ArrayRef<double> voxel_size,
                     at::ArrayRef<double> point_range, c10::SymInt max_points,
                     c10::SymInt max_voxels) {
  const Autocaster<kDevice> cast;
  return kVoxelize(cast.to_float32(points), voxel_size, point_range, max_points, max_voxels);
}

template <c10::DeviceType kDevice>
void register_autocast(torch::Library& m) {
  m.impl("voxelize", &autocast_points<kDevice, voxelize>);
  m.impl("voxelize_padded", &autocast_points<kDevice, voxelize_padded>);
}

void check_voxelize_for_fakes(const at::Tensor& points, at::ArrayRef<double> voxel_size,
                              at::ArrayRef<double> point_range, c10::SymInt max_points,
                              c10::SymInt max_voxels) {
  check_voxelize(points, voxel_size, point_range, max_points, max_voxels, false);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(sceneops, m) {
  m.def("voxelize_dynamic(Tensor points, float[] voxel_size, float[] point_range) -> Tensor",
        kCompilable);
  m.def(
      "voxelize_padded(Tensor points, float[] voxel_size, float[] point_range, SymInt max_points, "
      "SymInt max_voxels) "
      "-> (Tensor voxels, Tensor coors, Tensor num_points, Tensor point_to_voxel, Tensor count)",
      kCompilable);
  m.def(R"(reduce_groups(Tensor feats, Tensor[] grouping, str reduce="max") -> Tensor)",
        kCompilable);
  m.def("gather_voxels(Tensor voxel_feats, Tensor[] grouping) -> Tensor", kCompilable);
  m.def(
      "scatter_pillars(Tensor features, Tensor coors, SymInt batch_size, SymInt height, "
      "SymInt width, bool channels_last=False) -> Tensor",
      kCompilable);
  m.def(
      "_reduce_max_backward(Tensor grad, Tensor feats, Tensor maxima, Tensor[] grouping) -> Tensor",
      kCompilable);
  m.def("_scatter_pillars_backward(Tensor grad, Tensor coors) -> Tensor", kCompilable);
  // Let the fake kernels in Python share the checks.
  m.def(
      "_check_voxelize(Tensor points, float[] voxel_size, float[] point_range, SymInt max_points, "
      "SymInt max_voxels) -> ()",
      &check_voxelize_for_fakes);
  m.def("_check_group_points(Tensor coors) -> ()", &check_group_points);

  m.def(R"(dynamic_scatter(Tensor feats, Tensor coors, str reduce="max") )"
        "-> (Tensor voxel_feats, Tensor voxel_coors, Tensor num_points, Tensor point_to_voxel)",
        &autograd::dynamic_scatter, kSizedByData);
  m.set_python_module("sceneops._voxel");
  m.def(
      "voxelize(Tensor points, float[] voxel_size, float[] point_range, SymInt max_points, "
      "SymInt max_voxels) -> (Tensor voxels, Tensor coors, Tensor num_points, Tensor "
      "point_to_voxel)",
      kSizedByData);
  m.def(
      "group_points(Tensor coors) -> (Tensor voxel_coors, Tensor num_points, "
      "Tensor point_to_voxel, Tensor order, Tensor offsets)",
      kSizedByData);
}

TORCH_LIBRARY_IMPL(sceneops, Autograd, m) {
  skip_autograd(m, {"voxelize_dynamic"});
  m.impl("voxelize", &autograd::voxelize);
  m.impl("voxelize_padded", &autograd::voxelize_padded);
  m.impl("group_points", &autograd::group_points);
  m.impl("reduce_groups", &autograd::reduce_groups);
  m.impl("gather_voxels", &autograd::gather_voxels);
  m.impl("scatter_pillars", &autograd::scatter_pillars);
  m.impl("_reduce_max_backward", &autograd::reduce_max_backward);
  m.impl("_scatter_pillars_backward", &autograd::scatter_pillars_backward);
}

SCENEOPS_REGISTER_DEVICES(register_device)
SCENEOPS_REGISTER_AUTOCAST(register_autocast)

}  // namespace sceneops::voxel_ops
