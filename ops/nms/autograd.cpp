#include "ops/nms/autograd.h"

#include "ops/common/derivatives.h"

namespace sceneops::nms_ops::autograd {
namespace {

// Selects `kept` again, from (B, M, K) values at (B, max_output) places, where autograd sees it.
at::Tensor reselected(const at::Tensor& kept, const at::Tensor& values, const at::Tensor& places) {
  // An empty sum keeps the graph connected.
  if (TORCH_GUARD_OR_FALSE(values.sym_size(1).sym_eq(0))) return kept.add(values.sum());
  const at::Tensor index = places.unsqueeze(-1).expand_symint({-1, -1, values.sym_size(2)});
  return values.gather(1, index.clamp_min(0)).masked_fill(index.lt(0), 0).view_as(kept);
}

}  // namespace

Detections nms_padded(const at::Tensor& boxes, const at::Tensor& scores, double iou_threshold,
                      int64_t max_output, std::optional<double> score_threshold,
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
