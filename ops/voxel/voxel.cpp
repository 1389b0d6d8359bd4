// The public functions go through the dispatcher, so C++ callers get autograd and tracing.

#include "ops/voxel/voxel.h"

#include "ops/common/find_operator.h"
#include "ops/voxel/autograd.h"

namespace sceneops {

// The autograd entries have the schemas' signatures, in which a grouping is a list.
namespace listed = voxel_ops::autograd;

at::Tensor voxelize_dynamic(const at::Tensor& points, at::ArrayRef<double> voxel_size,
                            at::ArrayRef<double> point_range) {
  static const auto op = find_operator("sceneops::voxelize_dynamic", voxelize_dynamic);
  return op.call(points, voxel_size, point_range);
}

Voxels voxelize(const at::Tensor& points, at::ArrayRef<double> voxel_size,
                at::ArrayRef<double> point_range, c10::SymInt max_points, c10::SymInt max_voxels) {
  static const auto op = find_operator("sceneops::voxelize", voxelize);
  return op.call(points, voxel_size, point_range, max_points, max_voxels);
}

PaddedVoxels voxelize_padded(const at::Tensor& points, at::ArrayRef<double> voxel_size,
                             at::ArrayRef<double> point_range, c10::SymInt max_points,
                             c10::SymInt max_voxels) {
  static const auto op = find_operator("sceneops::voxelize_padded", voxelize_padded);
  return op.call(points, voxel_size, point_range, max_points, max_voxels);
}

Voxels dynamic_scatter(const at::Tensor& feats, const at::Tensor& coors, std::string_view reduce) {
  static const auto op = find_operator("sceneops::dynamic_scatter", dynamic_scatter);
  return op.call(feats, coors, reduce);
}

Grouping group_points(const at::Tensor& coors) {
  static const auto op = find_operator("sceneops::group_points", listed::group_points);
  auto [voxel_coors, num_points, point_to_voxel, order, offsets] = op.call(coors);
  return {std::move(voxel_coors), std::move(num_points), std::move(point_to_voxel),
          std::move(order), std::move(offsets)};
}

at::Tensor reduce_groups(const at::Tensor& feats, const Grouping& grouping,
                         std::string_view reduce) {
  static const auto op = find_operator("sceneops::reduce_groups", listed::reduce_groups);
  return op.call(feats, grouping.list(), reduce);
}

at::Tensor gather_voxels(const at::Tensor& voxel_feats, const Grouping& grouping) {
  static const auto op = find_operator("sceneops::gather_voxels", listed::gather_voxels);
  return op.call(voxel_feats, grouping.list());
}

at::Tensor scatter_pillars(const at::Tensor& features, const at::Tensor& coors,
                           c10::SymInt batch_size, c10::SymInt height, c10::SymInt width,
                           bool channels_last) {
  static const auto op = find_operator("sceneops::scatter_pillars", scatter_pillars);
  return op.call(features, coors, batch_size, height, width, channels_last);
}

at::Tensor _reduce_max_backward(const at::Tensor& grad, const at::Tensor& feats,
                                const at::Tensor& maxima, const Grouping& grouping) {
  static const auto op =
      find_operator("sceneops::_reduce_max_backward", listed::reduce_max_backward);
  return op.call(grad, feats, maxima, grouping.list());
}

at::Tensor _scatter_pillars_backward(const at::Tensor& grad, const at::Tensor& coors) {
  static const auto op =
      find_operator("sceneops::_scatter_pillars_backward", _scatter_pillars_backward);
  return op.call(grad, coors);
}

}  // namespace sceneops
