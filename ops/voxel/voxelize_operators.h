// The operators that put points into voxels, on one device. On Meta they stop once the results have
// their shapes.

#pragma once

#include "ops/voxel/checks.h"
#include "ops/voxel/kernels.h"
#include "ops/voxel/tensor_matrix.h"

namespace sceneops::voxel_ops {

template <c10::DeviceType kDevice>
class VoxelizeOperators {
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
                         at::ArrayRef<double> point_range, c10::SymInt max_points,
                         c10::SymInt max_voxels) {
    const VoxelGrid grid =
        check_voxelize(points, voxel_size, point_range, max_points, max_voxels, false);
    const int64_t slots = max_points.expect_int();
    const int64_t room = lesser(max_voxels.expect_int(), points.size(0));
    const at::Tensor values = points.contiguous();
    const Assigned assigned({room}, values);
    at::Tensor voxels;
    const auto fill = [&](int64_t count) {
      voxels = prepare_voxels(points, count, slots);
      if (count > 0) assigned.place(values, voxels);
    };
    // Up to this size, zeroing spare voxels takes less time than launching after the wait.
    constexpr int64_t kMostBytesToGuess = 16 << 20;
    const bool guesses = kDevice == c10::DeviceType::CUDA &&
                         room * slots <= kMostBytesToGuess / points.size(1) / points.element_size();
    int count = 0;
    if (room > 0) {
      count = Device::assign_one(points.device(), clouds_of(positions_of(values), grid),
                                 assigned.job(slots, nullptr), [&] {
                                   if (guesses) fill(room);
                                 });
    }
    if (!voxels.defined()) fill(count);
    return {first_rows(voxels, count), first_rows(assigned.coors, count),
            first_rows(assigned.num_points, count), assigned.point_to_voxel};
  }

  static PaddedVoxels voxelize_padded(const at::Tensor& points, at::ArrayRef<double> voxel_size,
                                      at::ArrayRef<double> point_range, c10::SymInt max_points,
                                      c10::SymInt max_voxels) {
    [[maybe_unused]] const VoxelGrid grid =
        check_voxelize(points, voxel_size, point_range, max_points, max_voxels, true);
    const c10::SymInt clouds = points.sym_size(0);
    const at::Tensor voxels = prepare_padded_voxels(points, max_points, max_voxels);
    const Assigned assigned({clouds, max_voxels}, points);
    const at::Tensor counts = allocate({clouds}, at::kInt, points);
    if constexpr (kComputes) {
      if (points.numel() == 0) {
        for (const at::Tensor& zeros : {voxels, assigned.num_points, counts}) zeros.zero_();
        assigned.coors.fill_(-1);
      } else {
        const at::Tensor values = points.contiguous();
        Device::assign(points.device(), clouds_of(positions_of(values), grid),
                       assigned.job(max_points.expect_int(), counts.mutable_data_ptr<int>()));
        assigned.place(values, voxels);
      }
    }
    return {voxels, assigned.coors, assigned.num_points, assigned.point_to_voxel, counts};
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
              address<int64_t>(point_to_voxel),
              address<int64_t>(places),
              counts,
              counts != nullptr};
    }

    void place(const at::Tensor& points, const at::Tensor& voxels) const {
      Device::place(points.device(), matrix_of(points), address<int64_t>(places),
                    matrix_of(voxels));
    }

    at::Tensor coors;
    at::Tensor num_points;
    at::Tensor point_to_voxel;
    at::Tensor places;
  };

  static Cell* cells_of(const at::Tensor& result) {
    return static_cast<Cell*>(result.mutable_data_ptr());
  }

  static at::Tensor positions_of(const at::Tensor& points) {
    if (points.scalar_type() == wide_type(points) && points.is_contiguous()) return points;
    // On the CPU, torch converts whole rows by vectors and parts of them value by value. Wider rows
    // lose that gain to the size of the copy.
    constexpr int64_t kMostColumnsToConvert = 8;
    const bool takes_whole_rows =
        points.is_cpu() && points.is_contiguous() && points.size(-1) <= kMostColumnsToConvert;
    return packed_wide(takes_whole_rows ? points : points.narrow(-1, 0, kAxes));
  }

  static Clouds clouds_of(const at::Tensor& positions, const VoxelGrid& grid) {
    return {matrix_of(positions), static_cast<int>(positions.size(-2)), grid};
  }
};

}  // namespace sceneops::voxel_ops
