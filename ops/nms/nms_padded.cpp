// nms_padded and nms_rotated_padded: NMS for a batch of images, with results of a fixed shape.

#include <ATen/ops/constant_pad_nd.h>

#include <cmath>

#include "ops/common/torch/autograd.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/operator.h"
#include "ops/common/torch/tensors.h"
#include "ops/nms/host.h"
#include "ops/nms/nms.h"

namespace sceneops {
namespace nms_ops {
namespace {

constexpr int kUprightColumns = 4;
constexpr int kRotatedColumns = 5;

template <int kColumns>
Detections padded_kernel(const at::Tensor& boxes, const at::Tensor& scores, double iou_threshold,
                         c10::SymInt max_output, std::optional<double> score_threshold,
                         bool class_agnostic) {
  check_padded(kColumns == kRotatedColumns ? "nms_rotated_padded" : "nms_padded", boxes, scores,
               max_output, score_threshold);
  Detections detections = allocate_detections(boxes, scores, max_output);
  if (boxes.is_meta() || pad_if_empty(scores, detections)) return detections;

  const auto& [kept_boxes, kept_scores, labels, indices, counts] = detections;
  const Layout layout = layout_of(boxes, scores);
  const at::Tensor given_boxes = boxes.contiguous();
  const at::Tensor given_scores = scores.contiguous();
  const at::Tensor opmath_boxes = to_opmath(given_boxes);
  const at::Tensor opmath_scores = to_opmath(given_scores);
  const NmsParams params{.layout = layout,
                         .boxes = matrix_of(opmath_boxes),
                         .scores = matrix_of(opmath_scores),
                         .iou_threshold = iou_threshold,
                         .is_rotated = kColumns == kRotatedColumns,
                         .is_class_agnostic = class_agnostic,
                         .score_threshold = score_threshold};
  const PaddedResults results{layout,
                              static_cast<int>(indices.size(1)),
                              kColumns,
                              copier(given_boxes, kept_boxes),
                              copier(given_scores, kept_scores),
                              labels.mutable_data_ptr<int64_t>(),
                              indices.mutable_data_ptr<int64_t>(),
                              counts.mutable_data_ptr<int64_t>()};
  on_device(boxes.device(), [&](auto device) { suppress_padded(device, params, results); });
  return detections;
}

// Gathers `kept` again from (B, M, K) values and (B, max_output) rows, so that autograd records it.
at::Tensor gather_again(const at::Tensor& kept, const at::Tensor& values, const at::Tensor& rows) {
  // Padding reads an added first row of zeros, which exists even if there are no values.
  const at::Tensor index =
      rows.add(1).clamp_min(0).unsqueeze(-1).expand_symint({-1, -1, values.sym_size(2)});
  return at::constant_pad_nd(values, {0, 0, 1, 0}).gather(1, index).view_as(kept);
}

// The kept boxes and scores are a selection of the given ones, and so differentiable to any order.
template <auto kFunction>
Detections padded_autograd(const at::Tensor& boxes, const at::Tensor& scores, double iou_threshold,
                           c10::SymInt max_output, std::optional<double> score_threshold,
                           bool class_agnostic) {
  Detections detections = without_autograd([&] {
    return kFunction(boxes, scores, iou_threshold, max_output, score_threshold, class_agnostic);
  });
  if (!needs_derivative(boxes, scores)) return detections;

  auto& [kept_boxes, kept_scores, labels, indices, counts] = detections;
  const at::Tensor ids = indices.mul(c10::Scalar(scores.sym_size(2))).add(labels);
  if (needs_derivative(boxes)) {
    kept_boxes = boxes.dim() == 4 ? gather_again(kept_boxes, boxes.flatten(1, 2), ids)
                                  : gather_again(kept_boxes, boxes, indices);
  }
  if (needs_derivative(scores)) {
    kept_scores = gather_again(kept_scores, scores.flatten(1, 2).unsqueeze(-1), ids);
  }
  return detections;
}

}  // namespace

void check_padded(std::string_view name, const at::Tensor& boxes, const at::Tensor& scores,
                  const c10::SymInt& max_output, std::optional<double> score_threshold) {
  const ArgumentChecker check(name);
  const int columns = name == "nms_rotated_padded" ? kRotatedColumns : kUprightColumns;
  check.require((boxes.dim() == 3 || boxes.dim() == 4) && are_equal(boxes.sym_size(-1), columns),
                "boxes", boxes.sym_sizes(), "have shape (B, N, ", columns, ") or (B, N, C, ",
                columns, ")");
  check.floating("boxes", boxes);
  check.require(scores.dim() == 3 && has_rows_of(scores, boxes), "scores", scores.sym_sizes(),
                "have shape (B, N, C) to match boxes, ", boxes.sym_sizes());
  check.floating("scores", scores);
  check.same_device("scores", scores, "boxes", boxes);
  // Each factor first: in an empty batch their product may overflow.
  check.require(is_at_most(scores.sym_size(1), kMaxCandidates) &&
                    is_at_most(scores.sym_size(2), kMaxCandidates) &&
                    is_at_most(scores.sym_size(1) * scores.sym_size(2), kMaxCandidates),
                "scores", scores.sym_sizes(), "have at most ", kMaxCandidates, " values an image");
  check.between("max_output", max_output, 0, kMaxCandidates);
  check.require(!std::isnan(score_threshold.value_or(0)), "score_threshold",
                score_threshold.value_or(0), "be a number or None");

  const int64_t row_bytes =
      columns * boxes.element_size() + scores.element_size() + 2 * int64_t{sizeof(int64_t)};
  check.result_fits("max_output", max_output, {boxes.sym_size(0), max_output}, row_bytes,
                    boxes.device());
}

Detections allocate_detections(const at::Tensor& boxes, const at::Tensor& scores,
                               const c10::SymInt& max_output) {
  const c10::SymInt images = boxes.sym_size(0);
  const int64_t columns = boxes.sym_size(-1).guard_int(__FILE__, __LINE__);
  return {allocate({images, max_output, columns}, boxes.scalar_type(), boxes),
          allocate({images, max_output}, scores.scalar_type(), boxes),
          allocate({images, max_output}, at::kLong, boxes),
          allocate({images, max_output}, at::kLong, boxes), allocate({images}, at::kLong, boxes)};
}

bool pad_if_empty(const at::Tensor& scores, const Detections& detections) {
  const auto& [kept_boxes, kept_scores, labels, indices, counts] = detections;
  if (scores.numel() > 0 && indices.numel() > 0) return false;
  for (const at::Tensor& zeros : {kept_boxes, kept_scores, counts}) zeros.zero_();
  for (const at::Tensor& padding : {labels, indices}) padding.fill_(-1);
  return true;
}

}  // namespace nms_ops

Detections nms_padded(const at::Tensor& boxes, const at::Tensor& scores, double iou_threshold,
                      c10::SymInt max_output, std::optional<double> score_threshold,
                      bool class_agnostic) {
  return call<nms_padded>(boxes, scores, iou_threshold, max_output, score_threshold,
                          class_agnostic);
}

template <>
Implementation<nms_padded> implementation() {
  return {.kernel = nms_ops::padded_kernel<nms_ops::kUprightColumns>,
          .autograd = nms_ops::padded_autograd<nms_padded>};
}

Detections nms_rotated_padded(const at::Tensor& boxes, const at::Tensor& scores,
                              double iou_threshold, c10::SymInt max_output,
                              std::optional<double> score_threshold, bool class_agnostic) {
  return call<nms_rotated_padded>(boxes, scores, iou_threshold, max_output, score_threshold,
                                  class_agnostic);
}

template <>
Implementation<nms_rotated_padded> implementation() {
  return {.kernel = nms_ops::padded_kernel<nms_ops::kRotatedColumns>,
          .autograd = nms_ops::padded_autograd<nms_rotated_padded>};
}

}  // namespace sceneops
