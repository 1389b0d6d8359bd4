// The operators on one device: check, settle the empty cases, pack the inputs, run the kernels.
// On Meta they stop once the results have their shapes.

#pragma once

#include <ATen/ops/empty.h>

#include "ops/common/tensor_maps.h"
#include "ops/voxel/autograd.h"
#include "ops/voxel/checks.h"
#include "ops/voxel/kernels.h"

namespace sceneops::voxel_ops {

template <c10::DeviceType kDevice>
class Operators {
 public:
  static at::Tensor voxelize_dynamic(const at::Tensor& points, at::ArrayRef<double> voxel_size,
                                     at::ArrayRef<double> point_range) {
    [[maybe_unused]] const VoxelGrid grid = check_voxelize_dynamic(points, voxel_size, point_range);
    at::Tensor cells = allocate({points.sym_size(0), kAxes}, at::kInt, points);
    if constexpr (kComputes) {
      if (cells.numel() == 0) return cells;
      const at::Tensor positions = positions_of(points);
      Device::locate(points.device(), clouds_of(positions, grid), cells_of(cells));
    }
    return cells;
  }

  static Voxels voxelize(const at::Tensor& points, at::ArrayRef<double> voxel_size,
                         at::ArrayRef<double> point_range, int64_t max_points, int64_t max_voxels) {
    const VoxelGrid grid =
        check_voxelize(points, voxel_size, point_range, max_points, max_voxels, false);
    const int64_t room = lesser(max_voxels, points.size(0));
    const at::Tensor values = points.contiguous();
    const Assigned assigned({room}, values);
    at::Tensor voxels;
    const auto fill = [&](int64_t count) {
      voxels = at::empty({count, max_points, points.size(1)}, points.options());
      if (count > 0) assigned.place(values, voxels);
    };
    // Up to this size, zeroing spare voxels takes less time than launching after the wait.
    constexpr int64_t kMostBytesToGuess = 48 << 20;
    const bool guesses =
        kDevice == c10::DeviceType::CUDA &&
        room * max_points <= kMostBytesToGuess / points.size(1) / points.element_size();
    int count = 0;
    if (room > 0) {
      count = Device::assign_one(points.device(), clouds_of(positions_of(values), grid),
                                 assigned.job(max_points, nullptr), [&] {
                                   if (guesses) fill(room);
                                 });
    }
    if (!voxels.defined()) fill(count);
    return {first_rows(voxels, count), first_rows(assigned.coors, count),
            first_rows(assigned.num_points, count), assigned.point_to_voxel};
  }

  static PaddedVoxels voxelize_padded(const at::Tensor& points, at::ArrayRef<double> voxel_size,
                                      at::ArrayRef<double> point_range, int64_t max_points,
                                      int64_t max_voxels) {
    [[maybe_unused]] const VoxelGrid grid =
        check_voxelize(points, voxel_size, point_range, max_points, max_voxels, true);
    const c10::SymInt clouds = points.sym_size(0);
    const at::Tensor voxels =
        at::empty_symint({clouds, max_voxels, max_points, points.sym_size(2)}, points.options());
    const Assigned assigned({clouds, max_voxels}, points);
    const at::Tensor counts = allocate({clouds}, at::kInt, points);
    if constexpr (kComputes) {
      if (points.numel() == 0) {
        for (const at::Tensor& zeros : {voxels, assigned.num_points, counts}) zeros.zero_();
        assigned.coors.fill_(-1);
      } else {
        const at::Tensor values = points.contiguous();
        Device::assign(points.device(), clouds_of(positions_of(values), grid),
                       assigned.job(max_points, counts.mutable_data_ptr<int>()));
        assigned.place(values, voxels);
      }
    }
    return {voxels, assigned.coors, assigned.num_points, assigned.point_to_voxel, counts};
  }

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
            : Device::group(coors.device(),
                            {matrix_of(coors.contiguous()), all.voxel_coors.mutable_data_ptr(),
                             all.num_points.mutable_data_ptr<int>(), indices(all.point_to_voxel),
                             indices(all.order), indices(all.offsets)});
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

  static at::Tensor scatter_pillars(const at::Tensor& features, const at::Tensor& coors,
                                    c10::SymInt batch_size, c10::SymInt height, c10::SymInt width,
                                    bool channels_last) {
    at::Tensor canvas =
        prepare_scatter_pillars(features, coors, batch_size, height, width, channels_last);
    if constexpr (kComputes) {
      if (canvas.numel() == 0 || features.numel() == 0) return canvas.zero_();
      Device::paint(canvas.device(), pillars_of(coors.contiguous(), canvas),
                    matrix_of(features.contiguous()), maps_of(canvas));
    }
    return canvas;
  }

  static at::Tensor scatter_pillars_backward(const at::Tensor& grad, const at::Tensor& coors) {
    at::Tensor grad_features = prepare_scatter_pillars_backward(grad, coors);
    if constexpr (kComputes) {
      if (grad.numel() == 0 || grad_features.numel() == 0) return grad_features.zero_();
      Device::read_canvas(grad.device(), pillars_of(coors.contiguous(), grad), maps_of(grad),
                          matrix_of(grad_features));
    }
    return grad_features;
  }

 private:
  using Device = Kernels<kDevice>;
  static constexpr bool kComputes = kDevice != c10::DeviceType::Meta;

  // The tensors behind an Assignment.
  struct Assigned {
    Assigned(c10::SymIntArrayRef rows, const at::Tensor& points)
        : coors(allocate(with_axes(rows), at::kInt, points)),
          num_points(allocate(rows, at::kInt, points)),
          point_to_voxel(allocate(points.sym_sizes().slice(0, rows.size()), at::kLong, points)),
          places(allocate(point_to_voxel.sym_sizes(), at::kLong, points)) {}

    static c10::SymDimVector with_axes(c10::SymIntArrayRef rows) {
      c10::SymDimVector sizes(rows);
      sizes.emplace_back(kAxes);
      return sizes;
    }

    Assignment job(int64_t max_points, int* counts) const {
      return {static_cast<int>(max_points),
              num_points.size(-1),
              cells_of(coors),
              num_points.mutable_data_ptr<int>(),
              indices(point_to_voxel),
              indices(places),
              counts,
              counts != nullptr};
    }

    void place(const at::Tensor& points, const at::Tensor& voxels) const {
      Device::place(points.device(), matrix_of(points), indices(places), matrix_of(voxels));
    }

    at::Tensor coors;
    at::Tensor num_points;
    at::Tensor point_to_voxel;
    at::Tensor places;
  };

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

  static int64_t* indices(const at::Tensor& result) { return result.mutable_data_ptr<int64_t>(); }

  static Cell* cells_of(const at::Tensor& result) {
    return static_cast<Cell*>(result.mutable_data_ptr());
  }

  // Every axis but the last counts rows. There is a column at least.
  static Matrix matrix_of(const at::Tensor& tensor) {
    return {address<void>(tensor), tensor.numel() / tensor.size(-1), tensor.size(-1),
            static_cast<int>(tensor.element_size())};
  }

  static at::Tensor positions_of(const at::Tensor& points) {
    if (points.scalar_type() == wide_type(points) && points.is_contiguous()) return points;
    return packed_wide(points.narrow(-1, 0, kAxes));
  }

  static Clouds clouds_of(const at::Tensor& positions, const VoxelGrid& grid) {
    return {matrix_of(positions), static_cast<int>(positions.size(-2)), grid};
  }

  static Pillars pillars_of(const at::Tensor& coors, const at::Tensor& canvas) {
    return {matrix_of(coors), coors.size(-2), sizes_of(canvas)};
  }

  static at::Tensor computable(const at::Tensor& values) {
    return kDevice == c10::DeviceType::CPU ? packed_wide(values) : values.contiguous();
  }
};

}  // namespace sceneops::voxel_ops
