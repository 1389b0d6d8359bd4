#include "ops/voxel/voxel.h"

#include "ops/voxel/grouping.h"
#include "registration/define.h"

namespace sceneops {

TORCH_LIBRARY_FRAGMENT(sceneops, m) {
  namespace unpacked = voxel_ops::unpacked;
  const std::string grid = "(Tensor points, float[] voxel_size, float[] point_range";
  const std::string voxelizing = grid +
                                 ", SymInt max_points, SymInt max_voxels) -> (Tensor voxels, "
                                 "Tensor coors, Tensor num_points, Tensor point_to_voxel";

  // Under autocast points take float32. Features are kept: half types are summed in float32 anyway.
  define<voxelize_dynamic>(m, "voxelize_dynamic" + grid + ") -> Tensor");
  define<voxelize_padded, kFloat32>(m, "voxelize_padded" + voxelizing + ", Tensor count)");
  define<unpacked::reduce_groups>(
      m, R"(reduce_groups(Tensor feats, Tensor[] grouping, str reduce="max") -> Tensor)");
  define<unpacked::gather_voxels>(m,
                                  "gather_voxels(Tensor voxel_feats, Tensor[] grouping) -> Tensor");
  define<unpacked::reduce_max_backward>(m,
                                        "_reduce_max_backward(Tensor grad, Tensor feats, Tensor "
                                        "maxima, Tensor[] grouping) -> Tensor");
  define<scatter_pillars>(
      m,
      "scatter_pillars(Tensor features, Tensor coors, SymInt batch_size, SymInt height, "
      "SymInt width, bool channels_last=False) -> Tensor");
  define<_scatter_pillars_backward>(
      m, "_scatter_pillars_backward(Tensor grad, Tensor coors) -> Tensor");
  define<_encode_pillars>(
      m,
      "_encode_pillars(Tensor points, Tensor weight, Tensor bias, float[] voxel_size, float[] "
      "point_range, SymInt max_points, SymInt max_pillars, bool legacy) -> Tensor");
  define<dynamic_scatter>(
      m,
      R"(dynamic_scatter(Tensor feats, Tensor coors, str reduce="max") )"
      "-> (Tensor voxel_feats, Tensor voxel_coors, Tensor num_points, Tensor point_to_voxel)",
      kSizedByData);

  m.set_python_module("sceneops._voxel");  // Which has the fake kernels of those that follow.
  define<voxelize, kFloat32>(m, "voxelize" + voxelizing + ")", kSizedByData);
  define<unpacked::group_points>(
      m,
      "group_points(Tensor coors) -> (Tensor voxel_coors, Tensor num_points, "
      "Tensor point_to_voxel, Tensor order, Tensor offsets)",
      kSizedByData);
}

}  // namespace sceneops
