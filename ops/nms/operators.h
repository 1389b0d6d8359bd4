// The operators on one device: check, settle the empty cases, pack the inputs, run the kernels.

#pragma once

#include "ops/common/torch/tensors.h"
#include "ops/nms/checks.h"
#include "ops/nms/kernels.h"

namespace sceneops::nms_ops {

template <c10::DeviceType kDevice>
class Operators {
 public:
  static at::Tensor nms(const at::Tensor& boxes, const at::Tensor& scores, double iou_threshold) {
    return kept_indices("nms", boxes, scores, std::nullopt, iou_threshold);
  }

  static at::Tensor batched_nms(const at::Tensor& boxes, const at::Tensor& scores,
                                const at::Tensor& idxs, double iou_threshold) {
    return kept_indices("batched_nms", boxes, scores, idxs, iou_threshold);
  }

  static at::Tensor nms_rotated(const at::Tensor& boxes, const at::Tensor& scores,
                                double iou_threshold, const std::optional<at::Tensor>& idxs) {
    return kept_indices("nms_rotated", boxes, scores, idxs, iou_threshold);
  }

  static Detections nms_padded(const at::Tensor& boxes, const at::Tensor& scores,
                               double iou_threshold, c10::SymInt max_output,
                               std::optional<double> score_threshold, bool class_agnostic) {
    Detections detections = prepare_nms_padded(boxes, scores, max_output, score_threshold);
    if constexpr (kDevice != c10::DeviceType::Meta) {
      const auto& [kept_boxes, kept_scores, labels, indices, counts] = detections;
      if (scores.numel() == 0 || indices.numel() == 0) {
        for (const at::Tensor& zeros : {kept_boxes, kept_scores, counts}) zeros.zero_();
        for (const at::Tensor& spares : {labels, indices}) spares.fill_(-1);
        return detections;
      }
      const Layout layout{scores.size(0), static_cast<int>(scores.size(1)),
                          static_cast<int>(scores.size(2)), boxes.dim() == 4};
      const at::Tensor given_boxes = boxes.contiguous();
      const at::Tensor given_scores = scores.contiguous();
      const at::Tensor wide_boxes = to_opmath(given_boxes);
      const at::Tensor wide_scores = to_opmath(given_scores);
      Kernels<kDevice>::detect(
          boxes.device(),
          {.layout = layout,
           .boxes = reals_of(wide_boxes),
           .scores = reals_of(wide_scores),
           .iou_threshold = iou_threshold,
           .is_class_agnostic = class_agnostic,
           .score_threshold = score_threshold},
          {layout, static_cast<int>(indices.size(1)), copier(given_boxes, kept_boxes),
           copier(given_scores, kept_scores), labels.mutable_data_ptr<int64_t>(),
           indices.mutable_data_ptr<int64_t>(), counts.mutable_data_ptr<int64_t>()});
    }
    return detections;
  }

  static at::Tensor box_iou_rotated(const at::Tensor& boxes1, const at::Tensor& boxes2,
                                    bool aligned) {
    at::Tensor ious = prepare_box_iou_rotated(boxes1, boxes2, aligned);
    if constexpr (kDevice != c10::DeviceType::Meta) {
      if (ious.numel() == 0) return ious;
      const at::Tensor first = contiguous_opmath(boxes1);
      const at::Tensor second = contiguous_opmath(boxes2);
      Kernels<kDevice>::rotated_ious(
          ious.device(), {reals_of(first), second.const_data_ptr(), ious.mutable_data_ptr(),
                          first.size(0), second.size(0), aligned});
    }
    return ious;
  }

 private:
  static Reals reals_of(const at::Tensor& tensor) {
    return {tensor.const_data_ptr(), static_cast<int>(tensor.element_size())};
  }

  static ValueCopier copier(const at::Tensor& source, const at::Tensor& target) {
    return {source.const_data_ptr(), target.mutable_data_ptr(),
            static_cast<int>(source.element_size())};
  }

  // Integers that are equal where the labels are. All NaNs count as one label.
  static at::Tensor integer_labels(const at::Tensor& idxs) {
    if (!idxs.is_floating_point()) return contiguous_as(idxs, at::kLong);
    const at::Tensor values = idxs.to(at::kDouble);
    const at::Tensor bits = values.view(at::kLong).masked_fill(values.eq(0), 0);
    return bits.masked_fill_(values.isnan(), -1).contiguous();
  }

  static at::Tensor kept_indices(std::string_view name, const at::Tensor& boxes,
                                 const at::Tensor& scores, const std::optional<at::Tensor>& idxs,
                                 double iou_threshold) {
    check_nms(name, boxes, scores, idxs);
    at::Tensor kept = allocate({boxes.size(0)}, at::kLong, boxes);
    if (kept.numel() == 0) return kept;
    const at::Tensor wide_boxes = contiguous_opmath(boxes);
    const at::Tensor wide_scores = contiguous_opmath(scores);
    const at::Tensor labels = idxs ? integer_labels(*idxs) : at::Tensor();
    const int64_t count =
        Kernels<kDevice>::suppress(boxes.device(),
                                   {.layout = {.rows = static_cast<int>(boxes.size(0))},
                                    .boxes = reals_of(wide_boxes),
                                    .scores = reals_of(wide_scores),
                                    .iou_threshold = iou_threshold,
                                    .is_rotated = boxes.size(1) == 5,
                                    .labels = idxs ? labels.const_data_ptr<int64_t>() : nullptr},
                                   kept.mutable_data_ptr<int64_t>());
    return first_rows(kept, count);
  }
};

}  // namespace sceneops::nms_ops
