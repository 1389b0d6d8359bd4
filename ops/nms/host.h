// What the operators' host files share, with each other and with registration/.

#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string_view>

#include "ops/common/torch/checks.h"
#include "ops/common/torch/tensors.h"
#include "ops/nms/kernels.h"
#include "ops/nms/nms.h"

namespace sceneops::nms_ops {

inline void check_boxes(const ArgumentChecker& check, std::string_view name,
                        const at::Tensor& boxes, bool is_rotated) {
  check.require(boxes.dim() == 2 && are_equal(boxes.sym_size(1), is_rotated ? 5 : 4), name,
                boxes.sym_sizes(), "have shape ",
                is_rotated ? "(N, 5): cx, cy, w, h, radians" : "(N, 4): x1, y1, x2, y2");
  check.floating(name, boxes);
  check.require(is_at_most(boxes.sym_size(0), kMaxCandidates), name, boxes.sym_sizes(),
                "have at most ", kMaxCandidates, " rows");
}

inline void check_cuboids(const ArgumentChecker& check, std::string_view name,
                          const at::Tensor& boxes) {
  check.require(boxes.dim() == 2 && are_equal(boxes.sym_size(1), 7), name, boxes.sym_sizes(),
                "have shape (N, 7): x, y, z, dx, dy, dz, radians");
  check.floating(name, boxes);
  check.require(is_at_most(boxes.sym_size(0), kMaxCandidates), name, boxes.sym_sizes(),
                "have at most ", kMaxCandidates, " rows");
}

// The rotated boxes that (N, 7) boxes are from above.
at::Tensor footprints(const at::Tensor& cuboids);

// For nms and its variants, as `name` says. Their fake kernels in Python call it too.
void check_nms(std::string_view name, const at::Tensor& boxes, const at::Tensor& scores,
               const std::optional<at::Tensor>& idxs);

// Integers that are equal where the labels are. All NaNs count as one label.
at::Tensor integer_labels(const at::Tensor& idxs);

// For the padded operator that `name` says.
void check_padded(std::string_view name, const at::Tensor& boxes, const at::Tensor& scores,
                  const c10::SymInt& max_output, std::optional<double> score_threshold);

Detections allocate_detections(const at::Tensor& boxes, const at::Tensor& scores,
                               const c10::SymInt& max_output);

// If there is no candidate, or no room for one, completes the detections and returns true.
bool pad_if_empty(const at::Tensor& scores, const Detections& detections);

inline Layout layout_of(const at::Tensor& boxes, const at::Tensor& scores) {
  return {scores.size(0), static_cast<int>(scores.size(1)), static_cast<int>(scores.size(2)),
          boxes.dim() == 4};
}

inline ValueCopier copier(const at::Tensor& source, const at::Tensor& target) {
  return {source.const_data_ptr(), address<void>(target), static_cast<int>(source.element_size())};
}

// Stands in for torchvision's operator in converted models: its angles are degrees, anticlockwise.
at::Tensor box_iou_degrees(const at::Tensor& boxes1, const at::Tensor& boxes2);

}  // namespace sceneops::nms_ops
