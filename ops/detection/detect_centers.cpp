// _detect_centers: from CenterPoint's picks to its detections, by decoding, NMS and listing.

#include <numeric>

#include "ops/common/torch/inference_only.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/operator.h"
#include "ops/detection/centers.h"
#include "ops/detection/centers_host.h"
#include "ops/nms/nms.h"

namespace sceneops {
namespace detection_ops {
namespace {

void check_center_maps(const ArgumentChecker& check, const at::Tensor& heatmaps,
                       const at::Tensor& picks, const at::Tensor& values,
                       at::IntArrayRef task_sizes) {
  const int64_t tasks = std::ssize(task_sizes);
  check.require(tasks >= 1 && tasks <= kMaxTasks, "task_sizes", task_sizes, "have from 1 to ",
                kMaxTasks, " tasks");
  for (const int64_t size : task_sizes) check.between("task_sizes", size, 1, kMaxValues);
  const int64_t classes = std::ranges::max(task_sizes);
  check.require(heatmaps.dim() == 5 && are_equal(heatmaps.sym_size(1), tasks) &&
                    are_equal(heatmaps.sym_size(2), classes),
                "heatmaps", heatmaps.sym_sizes(), "have shape (B, ", tasks, ", ", classes,
                ", H, W)");
  check.floating("heatmaps", heatmaps);
  check_picks(check, picks, classes, "heatmaps", heatmaps);
  check.require(are_equal(picks.sym_size(1), tasks), "picks", picks.sym_sizes(), "have ", tasks,
                " tasks");
  check.require(values.dim() == 4 && has_rows_of(picks, values) &&
                    is_at_least(values.sym_size(3), kCenterValues),
                "values", values.sym_sizes(), "have ", kCenterValues,
                " or more for each of picks, ", picks.sym_sizes());
  check.same_dtype_and_device("values", values, "heatmaps", heatmaps);
}

ListedBoxes detect_centers_kernel(const at::Tensor& heatmaps, const at::Tensor& picks,
                                  const at::Tensor& values, at::IntArrayRef task_sizes,
                                  at::ArrayRef<double> cells, at::ArrayRef<double> center_range,
                                  double score_threshold, double nms_threshold,
                                  std::optional<at::ArrayRef<double>> min_radius,
                                  int64_t max_per_task) {
  const ArgumentChecker check("_detect_centers");
  check_center_maps(check, heatmaps, picks, values, task_sizes);
  check.require(cells.size() == 4, "cells", cells, "have the low x and y, then a cell's sizes");
  check.require(center_range.size() == 6, "center_range", center_range,
                "have 6 values: the low x, y, z, then the high x, y, z");
  check.require(!std::isnan(score_threshold), "score_threshold", score_threshold, "be a number");
  check.require(!min_radius || min_radius->size() == task_sizes.size(), "min_radius",
                min_radius.value_or(at::ArrayRef<double>()),
                "be None or have a value for each task");
  check.between("max_per_task", max_per_task, 1, kMaxValues);
  const c10::SymInt images = picks.sym_size(0);
  const int64_t most = std::ssize(task_sizes) * max_per_task;
  const c10::SymDimVector shape{images, most, values.sym_size(3) - 1};
  const at::ScalarType real = opmath_type(values);
  check.result_fits("max_per_task", max_per_task, shape, values.element_size(), values.device());
  ListedBoxes listed{allocate(shape, real, picks), allocate({images, most}, real, picks),
                     allocate({images, most}, at::kLong, picks),
                     allocate({images}, at::kLong, picks)};
  if (picks.is_meta() || picks.size(0) == 0) return listed;

  const at::Tensor given[] = {contiguous_opmath(heatmaps), picks.contiguous(),
                              contiguous_opmath(values)};
  const Picks rows = picks_of(given[1], heatmaps.size(2), heatmaps);
  const auto rows_of = [&](int64_t columns, at::ScalarType type) {
    return allocate({rows.lists(), rows.length, columns}, type, picks);
  };
  const at::Tensor boxes = rows_of(values.size(3) - 1, real);
  const at::Tensor footprints = rows_of(kFootprintValues, real);
  const at::Tensor scores = rows_of(1, real);
  const at::Tensor labels = rows_of(1, at::kLong);
  const Centers centers{rows,
                        dtype_of(boxes),
                        boxes.size(2),
                        address<void>(boxes),
                        address<void>(scores),
                        address<int64_t>(labels)};
  DecodeCentersParams decoding{centers,
                               address<void>(given[0]),
                               address<void>(given[2]),
                               address<void>(footprints),
                               {cells[0], cells[1]},
                               {cells[2], cells[3]}};
  std::ranges::copy(center_range, decoding.bounds);
  std::partial_sum(task_sizes.begin(), task_sizes.end(), decoding.first_labels + 1);
  on_device(picks.device(), [&](auto device) { decode_centers(device, decoding); });

  at::Tensor indices;
  at::Tensor counts;
  const auto kept = [&] {
    return KeptCenters{centers, max_per_task, address<int64_t>(indices), address<int64_t>(counts)};
  };
  if (!min_radius) {
    std::tie(std::ignore, std::ignore, std::ignore, indices, counts) =
        nms_rotated_padded(footprints, scores, nms_threshold, max_per_task, score_threshold, false);
  } else {
    indices = allocate({rows.lists(), max_per_task}, at::kLong, picks);
    counts = allocate({rows.lists()}, at::kLong, picks);
    CircleParams circles{kept(), score_threshold};
    std::ranges::copy(*min_radius, circles.squared_radii);
    on_device(picks.device(), [&](auto device) { suppress_circles(device, circles); });
  }

  const auto& [listed_boxes, listed_scores, listed_labels, listed_counts] = listed;
  const ListCentersParams listing{kept(), address<void>(listed_boxes), address<void>(listed_scores),
                                  address<int64_t>(listed_labels), address<int64_t>(listed_counts)};
  on_device(picks.device(), [&](auto device) { list_centers(device, listing); });
  return listed;
}

}  // namespace

ListedBoxes detect_centers(const at::Tensor& heatmaps, const at::Tensor& picks,
                           const at::Tensor& values, at::IntArrayRef task_sizes,
                           at::ArrayRef<double> cells, at::ArrayRef<double> center_range,
                           double score_threshold, double nms_threshold,
                           std::optional<at::ArrayRef<double>> min_radius, int64_t max_per_task) {
  return call<detect_centers>(heatmaps, picks, values, task_sizes, cells, center_range,
                              score_threshold, nms_threshold, min_radius, max_per_task);
}

}  // namespace detection_ops

template <>
Implementation<detection_ops::detect_centers> implementation() {
  return {.kernel = detection_ops::detect_centers_kernel,
          .autograd = inference_only<detection_ops::detect_centers>};
}

}  // namespace sceneops
