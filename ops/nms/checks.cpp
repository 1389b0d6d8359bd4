#include "ops/nms/checks.h"

#include <ATen/ops/empty.h>

#include <cmath>

#include "ops/common/torch/checks.h"
#include "ops/common/torch/tensors.h"
#include "ops/nms/problem.h"

namespace sceneops::nms_ops {
namespace {

void check_boxes(const ArgumentChecker& check, std::string_view name, const at::Tensor& boxes,
                 bool is_rotated) {
  check.require(boxes.dim() == 2 && are_equal(boxes.sym_size(1), is_rotated ? 5 : 4), name,
                boxes.sym_sizes(), "have shape ",
                is_rotated ? "(N, 5): cx, cy, w, h, radians" : "(N, 4): x1, y1, x2, y2");
  check.floating(name, boxes);
  check.require(is_at_most(boxes.sym_size(0), kMaxCandidates), name, boxes.sym_sizes(),
                "have at most ", kMaxCandidates, " rows");
}

void check_one_per_box(const ArgumentChecker& check, std::string_view name,
                       const at::Tensor& values, const at::Tensor& boxes) {
  check.require(values.dim() == 1 && are_equal(values.sym_size(0), boxes.sym_size(0)), name,
                values.sym_sizes(), "have one value for each box, shape [", boxes.sym_size(0), "]");
  check.same_device(name, values, "boxes", boxes);
}

}  // namespace

void check_nms(std::string_view name, const at::Tensor& boxes, const at::Tensor& scores,
               const std::optional<at::Tensor>& idxs) {
  const ArgumentChecker check(name);
  check_boxes(check, "boxes", boxes, name == "nms_rotated");
  check_one_per_box(check, "scores", scores, boxes);
  check.floating("scores", scores);
  if (idxs) {
    check_one_per_box(check, "idxs", *idxs, boxes);
    check.require_dtype(idxs->is_floating_point() || at::isIntegralType(idxs->scalar_type(), true),
                        "idxs", *idxs, "have an integer or floating-point dtype");
  }
}

Detections prepare_nms_padded(const at::Tensor& boxes, const at::Tensor& scores,
                              const c10::SymInt& max_output,
                              std::optional<double> score_threshold) {
  const ArgumentChecker check("nms_padded");
  check.require((boxes.dim() == 3 || boxes.dim() == 4) && are_equal(boxes.sym_size(-1), 4), "boxes",
                boxes.sym_sizes(), "have shape (B, N, 4) or (B, N, C, 4)");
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
  check.require(is_at_least(max_output, 0) && is_at_most(max_output, kMaxCandidates), "max_output",
                max_output, "be between 0 and ", kMaxCandidates);
  check.require(!std::isnan(score_threshold.value_or(0)), "score_threshold",
                score_threshold.value_or(0), "be a number or None");

  const c10::SymInt images = boxes.sym_size(0);
  const int64_t row_bytes =
      4 * boxes.element_size() + scores.element_size() + 2 * int64_t{sizeof(int64_t)};
  check.result_fits("max_output", max_output, {images, max_output}, row_bytes, boxes.device());
  const at::TensorOptions integers = boxes.options().dtype(at::kLong);
  return {at::empty_symint({images, max_output, 4}, boxes.options()),
          at::empty_symint({images, max_output}, scores.options()),
          at::empty_symint({images, max_output}, integers),
          at::empty_symint({images, max_output}, integers), at::empty_symint({images}, integers)};
}

at::Tensor prepare_box_iou_rotated(const at::Tensor& boxes1, const at::Tensor& boxes2,
                                   bool aligned) {
  const ArgumentChecker check("box_iou_rotated");
  check_boxes(check, "boxes1", boxes1, true);
  check_boxes(check, "boxes2", boxes2, true);
  check.same_dtype_and_device("boxes2", boxes2, "boxes1", boxes1);
  const at::TensorOptions options = boxes1.options().dtype(opmath_type(boxes1));
  if (!aligned) {
    const c10::SymDimVector shape{boxes1.sym_size(0), boxes2.sym_size(0)};
    check.result_fits("the rows of boxes1 and boxes2", c10::SymIntArrayRef(shape), shape,
                      static_cast<int64_t>(options.dtype().itemsize()), boxes1.device());
    return at::empty_symint(shape, options);
  }
  check.require(are_equal(boxes1.sym_size(0), boxes2.sym_size(0)), "boxes2", boxes2.sym_sizes(),
                "have the shape of boxes1, ", boxes1.sym_sizes(), ", when aligned");
  return at::empty_symint({boxes1.sym_size(0)}, options);
}

}  // namespace sceneops::nms_ops
