// The operators with their derivatives attached, which can be taken any number of times.

#pragma once

#include "ops/voxel/voxel.h"

namespace sceneops::voxel_ops {

using GroupingTuple = std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor, at::Tensor>;

namespace autograd {

Voxels voxelize(const at::Tensor& points, at::ArrayRef<double> voxel_size,
                at::ArrayRef<double> point_range, c10::SymInt max_points, c10::SymInt max_voxels);
PaddedVoxels voxelize_padded(const at::Tensor& points, at::ArrayRef<double> voxel_size,
                             at::ArrayRef<double> point_range, c10::SymInt max_points,
                             c10::SymInt max_voxels);

// Made of the next two, so it serves every device.
Voxels dynamic_scatter(const at::Tensor& feats, const at::Tensor& coors, std::string_view reduce);
GroupingTuple group_points(const at::Tensor& coors);
at::Tensor reduce_groups(const at::Tensor& feats, at::TensorList tensors, std::string_view reduce);
at::Tensor gather_voxels(const at::Tensor& voxel_feats, at::TensorList tensors);
at::Tensor reduce_max_backward(const at::Tensor& grad, const at::Tensor& feats,
                               const at::Tensor& maxima, at::TensorList tensors);

at::Tensor scatter_pillars(const at::Tensor& features, const at::Tensor& coors,
                           c10::SymInt batch_size, c10::SymInt height, c10::SymInt width,
                           bool channels_last);
at::Tensor scatter_pillars_backward(const at::Tensor& grad, const at::Tensor& coors);

}  // namespace autograd
}  // namespace sceneops::voxel_ops
