// _decode_boxes_3d: from the picked anchors of a LiDAR detector's head to boxes and scores.

#include "ops/common/torch/inference_only.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/operator.h"
#include "ops/detection/boxes_3d.h"
#include "ops/detection/boxes_3d_kernels.h"
#include "ops/detection/host.h"

namespace sceneops {
namespace detection_ops {
namespace {

void check_head_3d(const ArgumentChecker& check, const at::Tensor& class_map,
                   const at::Tensor& box_map, const at::Tensor& direction_map,
                   const std::optional<at::Tensor>& bias, int64_t anchors) {
  check_map(check, "class_map", class_map);
  check.require(are_equal(class_map.sym_size(1) % anchors, 0), "class_map", class_map.sym_sizes(),
                "have equally many channels for each of the ", anchors, " anchors");
  const auto check_beside = [&](std::string_view name, const at::Tensor& map, int64_t values) {
    c10::SymDimVector shape(class_map.sym_sizes());
    shape[1] = anchors * values;
    check_map(check, name, map);
    check.shape(name, map, shape, "class_map with this map's channels");
    check.same_dtype_and_device(name, map, "class_map", class_map);
  };
  check_beside("box_map", box_map, kBoxValues);
  check_beside("direction_map", direction_map, kDirections);
  if (!bias) return;
  check.shape("bias", *bias, {class_map.sym_size(1) + anchors * (kBoxValues + kDirections)},
              "a pixel of all three maps");
  check.floating("bias", *bias);
  check.same_device("bias", *bias, "class_map", class_map);
}

Boxes3d decode_boxes_3d_kernel(const at::Tensor& class_map, const at::Tensor& box_map,
                               const at::Tensor& direction_map,
                               const std::optional<at::Tensor>& bias, const at::Tensor& picks,
                               at::ArrayRef<double> anchors, at::ArrayRef<double> point_range,
                               double direction_offset) {
  const ArgumentChecker check("_decode_boxes_3d");
  const auto anchor_count = static_cast<int64_t>(anchors.size() / Anchor3d::kValues);
  check.require(
      anchors.size() % Anchor3d::kValues == 0 && anchor_count >= 1 && anchor_count <= kMaxAnchors3d,
      "anchors", anchors, "have z, dx, dy, dz and yaw for 1 to ", kMaxAnchors3d, " anchors");
  check.require(point_range.size() == 6, "point_range", point_range,
                "have 6 values: the low x, y, z, then the high x, y, z");
  check_head_3d(check, class_map, box_map, direction_map, bias, anchor_count);
  check.require(picks.dim() == 2 && are_equal(picks.sym_size(0), class_map.sym_size(0)), "picks",
                picks.sym_sizes(), "have shape (", class_map.sym_size(0), ", K)");
  check.dtype("picks", picks, at::kLong);
  check.same_device("picks", picks, "class_map", class_map);
  const auto rows_of = [&](const c10::SymInt& columns) {
    return allocate({picks.sym_size(0), picks.sym_size(1), columns}, opmath_type(class_map), picks);
  };
  Boxes3d decoded{rows_of(kBoxValues), rows_of(kFootprintValues),
                  rows_of(class_map.sym_size(1) / anchor_count)};
  if (picks.is_meta() || picks.numel() == 0) return decoded;

  const auto& [boxes, footprints, scores] = decoded;
  const at::Tensor logits = class_map.to(kernel_type(class_map));
  const at::Tensor deltas = box_map.to(logits.scalar_type());
  const at::Tensor directions = direction_map.to(logits.scalar_type());
  const at::Tensor added = bias_for(bias, logits);
  const at::Tensor given_picks = picks.contiguous();
  const auto step = [&](int axis) {
    return (point_range[3 + axis] - point_range[axis]) / static_cast<double>(logits.size(3 - axis));
  };
  Decode3dParams params{.dtype = dtype_of(logits),
                        .logits = map_of(logits),
                        .deltas = map_of(deltas),
                        .directions = map_of(directions),
                        .bias = address<void>(added),
                        .picks = address<int64_t>(given_picks),
                        .rows = picks.numel(),
                        .rows_per_image = picks.size(1),
                        .classes = static_cast<int>(scores.size(2)),
                        .anchor_count = static_cast<int>(anchor_count),
                        .low = {point_range[0], point_range[1]},
                        .step = {step(0), step(1)},
                        .direction_offset = direction_offset,
                        .boxes = address<void>(boxes),
                        .footprints = address<void>(footprints),
                        .scores = address<void>(scores)};
  for (int64_t i = 0; i < anchor_count; ++i) {
    const double* const row = &anchors[i * Anchor3d::kValues];
    params.anchors[i] = {row[0], {row[1], row[2], row[3]}, row[4]};
  }
  on_device(picks.device(), [&](auto device) { decode_rows_3d(device, params); });
  return decoded;
}

}  // namespace

Boxes3d decode_boxes_3d(const at::Tensor& class_map, const at::Tensor& box_map,
                        const at::Tensor& direction_map, const std::optional<at::Tensor>& bias,
                        const at::Tensor& picks, at::ArrayRef<double> anchors,
                        at::ArrayRef<double> point_range, double direction_offset) {
  return call<decode_boxes_3d>(class_map, box_map, direction_map, bias, picks, anchors, point_range,
                               direction_offset);
}

}  // namespace detection_ops

template <>
Implementation<detection_ops::decode_boxes_3d> implementation() {
  return {.kernel = detection_ops::decode_boxes_3d_kernel,
          .autograd = inference_only<detection_ops::decode_boxes_3d>};
}

}  // namespace sceneops
