// The operators that group points and move features between them and their voxels, on one device.
// On Meta they stop once the results have their shapes.

#pragma once

#include <ATen/ops/empty.h>

#include "ops/voxel/autograd.h"
#include "ops/voxel/checks.h"
#include "ops/voxel/kernels.h"
#include "ops/voxel/tensor_matrix.h"

namespace sceneops::voxel_ops {

template <c10::DeviceType kDevice>
class GroupOperators {
 public:
  static GroupingTuple group_points(const at::Tensor& coors) {
    check_group_points(coors);
    const int64_t points = coors.size(0);
    const Grouping all{at::empty(coors.sizes(), coors.options()),
                       allocate({points}, at::kInt, coors), allocate({points}, at::kLong, coors),
                       allocate({points}, at::kLong, coors),
                       allocate({points + 1}, at::kLong, coors)};
    if (points == 0) all.offsets.zero_();
    const int count =
        points == 0
            ? 0
            : Device::group(
                  coors.device(),
                  {matrix_of(coors.contiguous()), all.voxel_coors.mutable_data_ptr(),
                   all.num_points.mutable_data_ptr<int>(), address<int64_t>(all.point_to_voxel),
                   address<int64_t>(all.order), address<int64_t>(all.offsets)});
    return {first_rows(all.voxel_coors, count), first_rows(all.num_points, count),
            all.point_to_voxel, all.order, first_rows(all.offsets, count + 1)};
  }

  static at::Tensor reduce_groups(const at::Tensor& feats, at::TensorList tensors,
                                  std::string_view reduce) {
    const Grouping grouping = grouping_of("reduce_groups", tensors);
    [[maybe_unused]] const Reduction reduction = reduction_named("reduce_groups", reduce);
    at::Tensor voxel_feats = prepare_reduce_groups(feats, grouping);
    if constexpr (kComputes) {
      if (voxel_feats.numel() == 0) return voxel_feats;
      const PackedGroups packed_groups(grouping);
      const Groups groups = packed_groups.groups();
      const at::Tensor values = computable(feats);
      const Scratch result(voxel_feats, values.scalar_type(), at::MemoryFormat::Contiguous);
      const at::Tensor runs = allocate({groups.slots_below(groups.levels() + 1), feats.size(1)},
                                       wide_type(feats), feats);
      Device::reduce(feats.device(), scalar_of(values),
                     {groups, reduction, matrix_of(values), runs.mutable_data_ptr(),
                      result.tensor().mutable_data_ptr(), 0});
      result.deliver();
    }
    return voxel_feats;
  }

  static at::Tensor gather_voxels(const at::Tensor& voxel_feats, at::TensorList tensors) {
    const Grouping grouping = grouping_of("gather_voxels", tensors);
    at::Tensor feats = prepare_gather_voxels(voxel_feats, grouping);
    if constexpr (kComputes) {
      if (feats.numel() == 0) return feats;
      Device::take(feats.device(), matrix_of(voxel_feats.contiguous()),
                   grouping.point_to_voxel.contiguous().const_data_ptr<int64_t>(),
                   matrix_of(feats));
    }
    return feats;
  }

  static at::Tensor reduce_max_backward(const at::Tensor& grad, const at::Tensor& feats,
                                        const at::Tensor& maxima, at::TensorList tensors) {
    const Grouping grouping = grouping_of("_reduce_max_backward", tensors);
    at::Tensor grad_feats = prepare_max_backward(grad, feats, maxima, grouping);
    if constexpr (kComputes) {
      if (feats.numel() == 0 || grad.numel() == 0) return grad_feats.zero_();
      const at::Tensor values = computable(feats);
      const Scratch result(grad_feats, values.scalar_type(), at::MemoryFormat::Contiguous);
      Device::max_gradient(
          feats.device(), scalar_of(values),
          {PackedGroups(grouping).groups(), matrix_of(values), computable(maxima).const_data_ptr(),
           computable(grad).const_data_ptr(), result.tensor().mutable_data_ptr()});
      result.deliver();
    }
    return grad_feats;
  }

 private:
  using Device = Kernels<kDevice>;
  static constexpr bool kComputes = kDevice != c10::DeviceType::Meta;

  // The tensors behind Groups.
  struct PackedGroups {
    explicit PackedGroups(const Grouping& grouping)
        : point_to_voxel(grouping.point_to_voxel.contiguous()),
          order(grouping.order.contiguous()),
          offsets(grouping.offsets.contiguous()) {}

    Groups groups() const {
      return {point_to_voxel.const_data_ptr<int64_t>(), order.const_data_ptr<int64_t>(),
              offsets.const_data_ptr<int64_t>(), static_cast<int>(order.numel()),
              static_cast<int>(offsets.numel() - 1)};
    }

    at::Tensor point_to_voxel;
    at::Tensor order;
    at::Tensor offsets;
  };

  static at::Tensor computable(const at::Tensor& values) {
    return kDevice == c10::DeviceType::CPU ? packed_wide(values) : values.contiguous();
  }
};

}  // namespace sceneops::voxel_ops
