// nms, and its variants batched_nms, nms_rotated and nms_3d. Their indices have no derivative.

#include "ops/nms/nms.h"

#include "ops/common/torch/capture.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/operator.h"
#include "ops/common/torch/tensors.h"
#include "ops/nms/host.h"

namespace sceneops {
namespace nms_ops {
namespace {

void check_one_per_box(const ArgumentChecker& check, std::string_view name,
                       const at::Tensor& values, const at::Tensor& boxes) {
  check.require(values.dim() == 1 && are_equal(values.sym_size(0), boxes.sym_size(0)), name,
                values.sym_sizes(), "have one value for each box, shape [", boxes.sym_size(0), "]");
  check.same_device(name, values, "boxes", boxes);
}

at::Tensor kept_indices(std::string_view name, const at::Tensor& boxes, const at::Tensor& scores,
                        const std::optional<at::Tensor>& idxs, double iou_threshold) {
  check_nms(name, boxes, scores, idxs);
  at::Tensor kept = allocate({boxes.size(0)}, at::kLong, boxes);
  if (kept.numel() == 0) return kept;
  const bool is_rotated = boxes.size(1) != 4;
  check_not_capturing(name, boxes.device(), is_rotated ? "nms_rotated_padded" : "nms_padded");
  const at::Tensor opmath_boxes = contiguous_opmath(boxes.size(1) == 7 ? footprints(boxes) : boxes);
  const at::Tensor opmath_scores = contiguous_opmath(scores);
  const at::Tensor labels = idxs ? integer_labels(*idxs) : at::Tensor();
  const NmsParams params{.layout = {.rows = static_cast<int>(boxes.size(0))},
                         .boxes = matrix_of(opmath_boxes),
                         .scores = matrix_of(opmath_scores),
                         .iou_threshold = iou_threshold,
                         .is_rotated = is_rotated,
                         .labels = address<int64_t>(labels)};
  const int64_t count = on_device(boxes.device(), [&](auto device) {
    return suppress(device, params, kept.mutable_data_ptr<int64_t>());
  });
  return first_rows(kept, count);
}

at::Tensor nms_kernel(const at::Tensor& boxes, const at::Tensor& scores, double iou_threshold) {
  return kept_indices("nms", boxes, scores, std::nullopt, iou_threshold);
}

at::Tensor batched_nms_kernel(const at::Tensor& boxes, const at::Tensor& scores,
                              const at::Tensor& idxs, double iou_threshold) {
  return kept_indices("batched_nms", boxes, scores, idxs, iou_threshold);
}

at::Tensor nms_rotated_kernel(const at::Tensor& boxes, const at::Tensor& scores,
                              double iou_threshold, const std::optional<at::Tensor>& idxs) {
  return kept_indices("nms_rotated", boxes, scores, idxs, iou_threshold);
}

at::Tensor nms_3d_kernel(const at::Tensor& boxes, const at::Tensor& scores, double iou_threshold,
                         const std::optional<at::Tensor>& idxs) {
  return kept_indices("nms_3d", boxes, scores, idxs, iou_threshold);
}

}  // namespace

at::Tensor integer_labels(const at::Tensor& idxs) {
  if (!idxs.is_floating_point()) return contiguous_as(idxs, at::kLong);
  const at::Tensor values = idxs.to(at::kDouble);
  const at::Tensor bits = values.view(at::kLong).masked_fill(values.eq(0), 0);
  return bits.masked_fill_(values.isnan(), -1).contiguous();
}

void check_nms(std::string_view name, const at::Tensor& boxes, const at::Tensor& scores,
               const std::optional<at::Tensor>& idxs) {
  const ArgumentChecker check(name);
  name == "nms_3d" ? check_cuboids(check, "boxes", boxes)
                   : check_boxes(check, "boxes", boxes, name == "nms_rotated");
  check_one_per_box(check, "scores", scores, boxes);
  check.floating("scores", scores);
  if (idxs) {
    check_one_per_box(check, "idxs", *idxs, boxes);
    check.require_dtype(idxs->is_floating_point() || at::isIntegralType(idxs->scalar_type(), true),
                        "idxs", *idxs, "have an integer or floating-point dtype");
  }
}

}  // namespace nms_ops

at::Tensor nms(const at::Tensor& boxes, const at::Tensor& scores, double iou_threshold) {
  return call<nms>(boxes, scores, iou_threshold);
}

template <>
Implementation<nms> implementation() {
  return {.kernel = nms_ops::nms_kernel, .skips_autograd = true};
}

at::Tensor batched_nms(const at::Tensor& boxes, const at::Tensor& scores, const at::Tensor& idxs,
                       double iou_threshold) {
  return call<batched_nms>(boxes, scores, idxs, iou_threshold);
}

template <>
Implementation<batched_nms> implementation() {
  return {.kernel = nms_ops::batched_nms_kernel, .skips_autograd = true};
}

at::Tensor nms_rotated(const at::Tensor& boxes, const at::Tensor& scores, double iou_threshold,
                       const std::optional<at::Tensor>& idxs) {
  return call<nms_rotated>(boxes, scores, iou_threshold, idxs);
}

template <>
Implementation<nms_rotated> implementation() {
  return {.kernel = nms_ops::nms_rotated_kernel, .skips_autograd = true};
}

at::Tensor nms_3d(const at::Tensor& boxes, const at::Tensor& scores, double iou_threshold,
                  const std::optional<at::Tensor>& idxs) {
  return call<nms_3d>(boxes, scores, iou_threshold, idxs);
}

template <>
Implementation<nms_3d> implementation() {
  return {.kernel = nms_ops::nms_3d_kernel, .skips_autograd = true};
}

}  // namespace sceneops
