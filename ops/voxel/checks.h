// One check for each operator, on symbolic sizes, so that it serves CPU, CUDA and Meta alike.

#pragma once

#include <string_view>

#include "ops/voxel/grid.h"
#include "ops/voxel/reduction.h"
#include "ops/voxel/voxel.h"

namespace sceneops::voxel_ops {

VoxelGrid check_voxelize_dynamic(const at::Tensor& points, at::ArrayRef<double> voxel_size,
                                 at::ArrayRef<double> point_range);
VoxelGrid check_voxelize(const at::Tensor& points, at::ArrayRef<double> voxel_size,
                         at::ArrayRef<double> point_range, const c10::SymInt& max_points,
                         const c10::SymInt& max_voxels, bool is_padded);

void check_dynamic_scatter(const at::Tensor& feats, const at::Tensor& coors,
                           std::string_view reduce);
void check_group_points(const at::Tensor& coors);

// `name` is the operator's.
Grouping grouping_of(std::string_view name, at::TensorList tensors);
Reduction reduction_named(std::string_view name, std::string_view reduce);

// These also allocate the result.

at::Tensor prepare_voxels(const at::Tensor& points, int64_t count, int64_t max_points);
at::Tensor prepare_padded_voxels(const at::Tensor& points, const c10::SymInt& max_points,
                                 const c10::SymInt& max_voxels);
at::Tensor prepare_reduce_groups(const at::Tensor& feats, const Grouping& grouping);
at::Tensor prepare_gather_voxels(const at::Tensor& voxel_feats, const Grouping& grouping);
at::Tensor prepare_max_backward(const at::Tensor& grad, const at::Tensor& feats,
                                const at::Tensor& maxima, const Grouping& grouping);
at::Tensor prepare_scatter_pillars(const at::Tensor& features, const at::Tensor& coors,
                                   const c10::SymInt& batch_size, const c10::SymInt& height,
                                   const c10::SymInt& width, bool channels_last);
at::Tensor prepare_scatter_pillars_backward(const at::Tensor& grad, const at::Tensor& coors);

}  // namespace sceneops::voxel_ops
