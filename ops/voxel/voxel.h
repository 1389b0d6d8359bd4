// Points into voxels, features over groups of points, and pillars onto a bird's-eye canvas.
//
// `voxel_size` is x, y, z, and `point_range` the low x, y, z and then the high. Cells come out as
// z, y, x. Every result has the same bits on each device and run.

#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <string_view>
#include <tuple>

#include "../common/export.h"

namespace sceneops {

// The (N, 3) int32 cells of (N, 3 or more) points; -1 for a point outside the range, or NaN.
SCENEOPS_API at::Tensor voxelize_dynamic(const at::Tensor& points, at::ArrayRef<double> voxel_size,
                                         at::ArrayRef<double> point_range);

// Values for each voxel, its coordinates, its int32 number of points, and each point's voxel or -1.
using Voxels = std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor>;

// The first `max_voxels` cells that the points reach, each with its first `max_points` points, as
// (M, max_points, C). Waits for the device.
SCENEOPS_API Voxels voxelize(const at::Tensor& points, at::ArrayRef<double> voxel_size,
                             at::ArrayRef<double> point_range, c10::SymInt max_points,
                             c10::SymInt max_voxels);

// The four of Voxels with a leading batch axis and `max_voxels` rows, and the (B,) rows in use.
using PaddedVoxels = std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor, at::Tensor>;

// `voxelize` on each cloud of (B, N, C) points; pad shorter clouds with NaN. Spare rows hold zeros
// and the cell -1. Never waits, so a CUDA graph can capture it.
SCENEOPS_API PaddedVoxels voxelize_padded(const at::Tensor& points, at::ArrayRef<double> voxel_size,
                                          at::ArrayRef<double> point_range, c10::SymInt max_points,
                                          c10::SymInt max_voxels);

// The "sum", "mean" or "max" of (N, C) features over each distinct row of (N, D) coordinates, in
// lexicographic order. Rows with a negative entry are left out. Waits for the device.
SCENEOPS_API Voxels dynamic_scatter(const at::Tensor& feats, const at::Tensor& coors,
                                    std::string_view reduce = "max");

// Which points share a voxel. The operators take it as a list of these five tensors.
struct Grouping {
  at::Tensor voxel_coors;     // (M, D)
  at::Tensor num_points;      // (M,)
  at::Tensor point_to_voxel;  // (N,)
  at::Tensor order;           // (N,): the points by voxel and then by index, followed by -1.
  at::Tensor offsets;         // (M + 1,): where each voxel's points start in `order`.

  static constexpr size_t kTensors = 5;

  std::array<at::Tensor, kTensors> list() const {
    return {voxel_coors, num_points, point_to_voxel, order, offsets};
  }
};

// The first half of `dynamic_scatter`, and the only one that waits.
SCENEOPS_API Grouping group_points(const at::Tensor& coors);

// The second half: from (N, C) to (M, C).
SCENEOPS_API at::Tensor reduce_groups(const at::Tensor& feats, const Grouping& grouping,
                                      std::string_view reduce = "max");

// From (M, C) back to (N, C), with zeros for the points that were left out.
SCENEOPS_API at::Tensor gather_voxels(const at::Tensor& voxel_feats, const Grouping& grouping);

// A (batch_size, C, height, width) canvas of zeros with each pillar's features at its y and x.
// Takes (M, C) features with (M, 4) coordinates b, z, y, x, or (B, V, C) with (B, V, 3). A pillar
// off the canvas is skipped, and of several in one place the last is kept. Never waits.
SCENEOPS_API at::Tensor scatter_pillars(const at::Tensor& features, const at::Tensor& coors,
                                        c10::SymInt batch_size, c10::SymInt height,
                                        c10::SymInt width, bool channels_last = false);

// PointPillars' encoder for inference: from (B, N, C) points to a channels-last (B, F, H, W) canvas
// in the dtype of `bias`. A pillar's features are the maximum over its points of a linear layer and
// a ReLU. The (F, C + 6) `weight` sees a point's columns, and its offsets from the pillar's mean
// and centre; with `legacy`, x, y and z are that last offset too. The limits select as in
// `voxelize`, and spare slots take part as zeros; -1 is no limit and no slots. Points with a value
// that is not finite are skipped. Never waits, and has no derivative. Devices may differ in
// rounding.
SCENEOPS_API at::Tensor _encode_pillars(const at::Tensor& points, const at::Tensor& weight,
                                        const at::Tensor& bias, at::ArrayRef<double> voxel_size,
                                        at::ArrayRef<double> point_range, c10::SymInt max_points,
                                        c10::SymInt max_pillars, bool legacy);

// The derivatives that are operators of their own.

SCENEOPS_API at::Tensor _reduce_max_backward(const at::Tensor& grad, const at::Tensor& feats,
                                             const at::Tensor& maxima, const Grouping& grouping);
SCENEOPS_API at::Tensor _scatter_pillars_backward(const at::Tensor& grad, const at::Tensor& coors);

}  // namespace sceneops
