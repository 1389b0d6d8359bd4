// soft_nms and soft_nms_padded. Their results have no derivative.

#include <cmath>

#include "ops/common/torch/capture.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/operator.h"
#include "ops/common/torch/tensors.h"
#include "ops/nms/host.h"
#include "ops/nms/nms.h"

namespace sceneops {
namespace nms_ops {
namespace {

Decay checked_decay(std::string_view name, double sigma, double min_score, std::string_view method,
                    int64_t offset) {
  const ArgumentChecker check(name);
  check.require(method == "linear" || method == "gaussian" || method == "naive", "method", method,
                "be 'linear', 'gaussian' or 'naive'");
  check.require(sigma > 0 || method != "gaussian", "sigma", sigma, "be positive");
  check.require(min_score >= 0, "min_score", min_score,
                "be at least 0, since a weight would raise a negative score");
  check.require(offset == 0 || offset == 1, "offset", offset, "be 0 or 1");
  const SoftMethod kind = method == "linear"     ? SoftMethod::kLinear
                          : method == "gaussian" ? SoftMethod::kGaussian
                                                 : SoftMethod::kNaive;
  return {kind, sigma, min_score, static_cast<int>(offset)};
}

// Fills the detections, whose boxes may be undefined. `params` lacks only the tensors given here.
void pick_softly(const at::Tensor& boxes, const at::Tensor& scores, NmsParams params,
                 const Decay& decay, const Detections& detections) {
  const auto& [kept_boxes, kept_scores, labels, indices, counts] = detections;
  const at::ScalarType type = at::promote_types(opmath_type(boxes), opmath_type(scores));
  const at::Tensor given_boxes = boxes.contiguous();
  const at::Tensor opmath_boxes = contiguous_as(given_boxes, type);
  const at::Tensor opmath_scores = contiguous_as(scores, type);
  const at::Tensor final_scores = allocate({scores.numel()}, type, scores);
  const OutputBuffer score_buffer(kept_scores, type);
  params.boxes = matrix_of(opmath_boxes);
  params.scores = matrix_of(opmath_scores);
  const PaddedResults results{params.layout,
                              static_cast<int>(indices.size(-1)),
                              kept_boxes.defined() ? 4 : 0,
                              copier(given_boxes, kept_boxes),
                              copier(final_scores, score_buffer.tensor()),
                              address<int64_t>(labels),
                              address<int64_t>(indices),
                              address<int64_t>(counts)};
  on_device(boxes.device(), [&](auto device) {
    soft_suppress(device, {params, decay, address<void>(final_scores)}, results);
  });
  score_buffer.copy_back();
}

void check_soft_nms(const at::Tensor& boxes, const at::Tensor& scores, double /*iou_threshold*/,
                    double sigma, double min_score, std::string_view method, int64_t offset,
                    const std::optional<at::Tensor>& idxs) {
  check_nms("soft_nms", boxes, scores, idxs);
  checked_decay("soft_nms", sigma, min_score, method, offset);
}

std::tuple<at::Tensor, at::Tensor> soft_nms_kernel(const at::Tensor& boxes,
                                                   const at::Tensor& scores, double iou_threshold,
                                                   double sigma, double min_score,
                                                   std::string_view method, int64_t offset,
                                                   const std::optional<at::Tensor>& idxs) {
  check_nms("soft_nms", boxes, scores, idxs);
  const Decay decay = checked_decay("soft_nms", sigma, min_score, method, offset);
  const int64_t rows = boxes.size(0);
  const at::Tensor kept_scores = allocate({rows}, scores.scalar_type(), boxes);
  const at::Tensor indices = allocate({rows}, at::kLong, boxes);
  if (rows == 0) return {kept_scores, indices};
  check_not_capturing("soft_nms", boxes.device(), "soft_nms_padded");
  const at::Tensor labels = idxs ? integer_labels(*idxs) : at::Tensor();
  const at::Tensor count = allocate({1}, at::kLong, boxes);
  const NmsParams params{.layout = {.rows = static_cast<int>(rows)},
                         .iou_threshold = iou_threshold,
                         .labels = address<int64_t>(labels)};
  pick_softly(boxes, scores, params, decay,
              {at::Tensor(), kept_scores, allocate({rows}, at::kLong, boxes), indices, count});
  const auto kept = count.item<int64_t>();
  // As in mmcv, the first pick is made before any box is dropped.
  if (kept == 0) return scores.detach().max(0, /*keepdim=*/true);
  return {first_rows(kept_scores, kept), first_rows(indices, kept)};
}

Detections soft_padded_kernel(const at::Tensor& boxes, const at::Tensor& scores,
                              double iou_threshold, c10::SymInt max_output,
                              std::optional<double> score_threshold, bool class_agnostic,
                              double sigma, double min_score, std::string_view method,
                              int64_t offset) {
  check_padded("soft_nms_padded", boxes, scores, max_output, score_threshold);
  const Decay decay = checked_decay("soft_nms_padded", sigma, min_score, method, offset);
  Detections detections = allocate_detections(boxes, scores, max_output);
  if (boxes.is_meta() || pad_if_empty(scores, detections)) return detections;
  const NmsParams params{.layout = layout_of(boxes, scores),
                         .iou_threshold = iou_threshold,
                         .is_class_agnostic = class_agnostic,
                         .score_threshold = score_threshold};
  pick_softly(boxes, scores, params, decay, detections);
  return detections;
}

}  // namespace
}  // namespace nms_ops

std::tuple<at::Tensor, at::Tensor> soft_nms(const at::Tensor& boxes, const at::Tensor& scores,
                                            double iou_threshold, double sigma, double min_score,
                                            std::string_view method, int64_t offset,
                                            const std::optional<at::Tensor>& idxs) {
  return call<soft_nms>(boxes, scores, iou_threshold, sigma, min_score, method, offset, idxs);
}

template <>
Implementation<soft_nms> implementation() {
  return {
      .kernel = nms_ops::soft_nms_kernel, .skips_autograd = true, .check = nms_ops::check_soft_nms};
}

Detections soft_nms_padded(const at::Tensor& boxes, const at::Tensor& scores, double iou_threshold,
                           c10::SymInt max_output, std::optional<double> score_threshold,
                           bool class_agnostic, double sigma, double min_score,
                           std::string_view method, int64_t offset) {
  return call<soft_nms_padded>(boxes, scores, iou_threshold, max_output, score_threshold,
                               class_agnostic, sigma, min_score, method, offset);
}

template <>
Implementation<soft_nms_padded> implementation() {
  return {.kernel = nms_ops::soft_padded_kernel, .skips_autograd = true};
}

}  // namespace sceneops
