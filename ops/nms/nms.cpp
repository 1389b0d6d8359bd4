// The public functions go through the dispatcher, so C++ callers get autograd and tracing.

#include "ops/nms/nms.h"

#include "ops/common/find_operator.h"

namespace sceneops {

at::Tensor nms(const at::Tensor& boxes, const at::Tensor& scores, double iou_threshold) {
  static const auto op = find_operator("sceneops::nms", nms);
  return op.call(boxes, scores, iou_threshold);
}

at::Tensor batched_nms(const at::Tensor& boxes, const at::Tensor& scores, const at::Tensor& idxs,
                       double iou_threshold) {
  static const auto op = find_operator("sceneops::batched_nms", batched_nms);
  return op.call(boxes, scores, idxs, iou_threshold);
}

at::Tensor nms_rotated(const at::Tensor& boxes, const at::Tensor& scores, double iou_threshold,
                       const std::optional<at::Tensor>& idxs) {
  static const auto op = find_operator("sceneops::nms_rotated", nms_rotated);
  return op.call(boxes, scores, iou_threshold, idxs);
}

Detections nms_padded(const at::Tensor& boxes, const at::Tensor& scores, double iou_threshold,
                      c10::SymInt max_output, std::optional<double> score_threshold,
                      bool class_agnostic) {
  static const auto op = find_operator("sceneops::nms_padded", nms_padded);
  return op.call(boxes, scores, iou_threshold, max_output, score_threshold, class_agnostic);
}

at::Tensor box_iou_rotated(const at::Tensor& boxes1, const at::Tensor& boxes2, bool aligned) {
  static const auto op = find_operator("sceneops::box_iou_rotated", box_iou_rotated);
  return op.call(boxes1, boxes2, aligned);
}

}  // namespace sceneops
