// The operators that take or return a Grouping, with their schemas' signatures: the dispatcher
// knows it only as five tensors.

#pragma once

#include "ops/voxel/voxel.h"

namespace sceneops::voxel_ops::unpacked {

using GroupingTuple = std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor, at::Tensor>;

GroupingTuple group_points(const at::Tensor& coors);
at::Tensor reduce_groups(const at::Tensor& feats, at::TensorList grouping, std::string_view reduce);
at::Tensor gather_voxels(const at::Tensor& voxel_feats, at::TensorList grouping);
at::Tensor reduce_max_backward(const at::Tensor& grad, const at::Tensor& feats,
                               const at::Tensor& maxima, at::TensorList grouping);

}  // namespace sceneops::voxel_ops::unpacked
