// group_points, and dynamic_scatter, which is group_points followed by reduce_groups.

#include "ops/common/torch/capture.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/operator.h"
#include "ops/common/torch/tensors.h"
#include "ops/voxel/checks.h"
#include "ops/voxel/grouping.h"
#include "ops/voxel/kernels.h"

namespace sceneops {
namespace voxel_ops {
namespace {

void check_coors(const ArgumentChecker& check, const at::Tensor& coors) {
  check.require(coors.dim() == 2 && is_at_least(coors.sym_size(1), 1), "coors", coors.sym_sizes(),
                "have shape (N, 1 or more)");
  check_integers(check, coors);
}

void check_group_points(const at::Tensor& coors) {
  check_coors(ArgumentChecker("group_points"), coors);
}

unpacked::GroupingTuple group_points_kernel(const at::Tensor& coors) {
  check_group_points(coors);
  const int64_t points = coors.size(0);
  const Grouping all{allocate(coors.sym_sizes(), coors.scalar_type(), coors),
                     allocate({points}, at::kInt, coors), allocate({points}, at::kLong, coors),
                     allocate({points}, at::kLong, coors),
                     allocate({points + 1}, at::kLong, coors)};
  if (points == 0)
    return {all.voxel_coors, all.num_points, all.point_to_voxel, all.order, all.offsets.zero_()};
  check_not_capturing("dynamic_scatter or group_points", coors.device());

  const at::Tensor rows = coors.contiguous();
  const GroupParams params{matrix_of(rows),
                           address<void>(all.voxel_coors),
                           address<int>(all.num_points),
                           address<int64_t>(all.point_to_voxel),
                           address<int64_t>(all.order),
                           address<int64_t>(all.offsets)};
  const int count = on_device(coors.device(), [&](auto device) { return group(device, params); });
  return {first_rows(all.voxel_coors, count), first_rows(all.num_points, count), all.point_to_voxel,
          all.order, first_rows(all.offsets, count + 1)};
}

Voxels group_and_reduce(const at::Tensor& feats, const at::Tensor& coors, std::string_view reduce) {
  const ArgumentChecker check("dynamic_scatter");
  check_coors(check, coors);
  check_features(check, "feats", feats, "coors", coors);
  reduction_named("dynamic_scatter", reduce);
  const Grouping grouping = group_points(coors);
  return {reduce_groups(feats, grouping, reduce), grouping.voxel_coors, grouping.num_points,
          grouping.point_to_voxel};
}

}  // namespace

unpacked::GroupingTuple unpacked::group_points(const at::Tensor& coors) {
  return call<group_points>(coors);
}

}  // namespace voxel_ops

Grouping group_points(const at::Tensor& coors) {
  auto [voxel_coors, num_points, point_to_voxel, order, offsets] =
      voxel_ops::unpacked::group_points(coors);
  return {std::move(voxel_coors), std::move(num_points), std::move(point_to_voxel),
          std::move(order), std::move(offsets)};
}

template <>
Implementation<voxel_ops::unpacked::group_points> implementation() {
  return {.kernel = voxel_ops::group_points_kernel,
          .skips_autograd = true,
          .check = voxel_ops::check_group_points};
}

Voxels dynamic_scatter(const at::Tensor& feats, const at::Tensor& coors, std::string_view reduce) {
  return call<dynamic_scatter>(feats, coors, reduce);
}

template <>
Implementation<dynamic_scatter> implementation() {
  return {.composite_implicit = voxel_ops::group_and_reduce};
}

}  // namespace sceneops
