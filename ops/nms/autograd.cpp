#include "ops/nms/autograd.h"

#include <ATen/ops/constant_pad_nd.h>

#include "ops/common/torch/autograd.h"

namespace sceneops::nms_ops::autograd {
namespace {

// Selects `kept` again, from (B, M, K) values at (B, max_output) places, where autograd sees it.
at::Tensor reselected(const at::Tensor& kept, const at::Tensor& values, const at::Tensor& places) {
  // Spare rows read a first row of zeros, which exists even if there are no values.
  const at::Tensor index =
      places.add(1).clamp_min(0).unsqueeze(-1).expand_symint({-1, -1, values.sym_size(2)});
  return at::constant_pad_nd(values, {0, 0, 1, 0}).gather(1, index).view_as(kept);
}

}  // namespace

Detections nms_padded(const at::Tensor& boxes, const at::Tensor& scores, double iou_threshold,
                      c10::SymInt max_output, std::optional<double> score_threshold,
                      bool class_agnostic) {
  Detections detections = without_autograd([&] {
    return sceneops::nms_padded(boxes, scores, iou_threshold, max_output, score_threshold,
                                class_agnostic);
  });
  if (!needs_derivative(boxes, scores)) return detections;

  auto& [kept_boxes, kept_scores, labels, indices, counts] = detections;
  const at::Tensor ids = indices.mul(c10::Scalar(scores.sym_size(2))).add(labels);
  if (needs_derivative(boxes)) {
    kept_boxes = boxes.dim() == 4 ? reselected(kept_boxes, boxes.flatten(1, 2), ids)
                                  : reselected(kept_boxes, boxes, indices);
  }
  if (needs_derivative(scores)) {
    kept_scores = reselected(kept_scores, scores.flatten(1, 2).unsqueeze(-1), ids);
  }
  return detections;
}

at::Tensor box_iou_rotated(const at::Tensor& boxes1, const at::Tensor& boxes2, bool aligned) {
  return without_autograd([&] { return sceneops::box_iou_rotated(boxes1, boxes2, aligned); });
}

}  // namespace sceneops::nms_ops::autograd
