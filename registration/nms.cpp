#include "ops/nms/nms.h"

#include "ops/nms/host.h"
#include "registration/define.h"

namespace sceneops {

TORCH_LIBRARY_FRAGMENT(sceneops, m) {
  const std::string padded =
      "(Tensor boxes, Tensor scores, float iou_threshold, SymInt max_output, "
      "float? score_threshold=None, bool class_agnostic=False";
  const std::string decay =
      ", float sigma=0.5, float min_score=0.001, str method='linear', int offset=0";
  const std::string detections =
      ") -> (Tensor boxes, Tensor scores, Tensor labels, Tensor indices, Tensor count)";
  define<nms_padded, kFloat32, kFloat32>(m, "nms_padded" + padded + detections);
  define<nms_rotated_padded, kFloat32, kFloat32>(m, "nms_rotated_padded" + padded + detections);
  define<soft_nms_padded, kFloat32, kFloat32>(m, "soft_nms_padded" + padded + decay + detections);
  const std::string pairs = "(Tensor boxes1, Tensor boxes2, bool aligned=False) -> Tensor";
  define<box_iou_rotated, kFloat32, kFloat32>(m, "box_iou_rotated" + pairs);
  define<box_iou_3d, kFloat32, kFloat32>(m, "box_iou_3d" + pairs);
  define<box_iou_bev, kFloat32, kFloat32>(m, "box_iou_bev" + pairs);
  define<box_intersection_rotated, kFloat32, kFloat32>(m, "box_intersection_rotated" + pairs);
  define<_box_intersection_backward>(
      m,
      "_box_intersection_backward(Tensor grad, Tensor boxes1, Tensor boxes2, bool aligned) "
      "-> (Tensor, Tensor)");
  define<diff_iou_rotated, kFloat32, kFloat32>(
      m, "diff_iou_rotated(Tensor boxes1, Tensor boxes2) -> Tensor");
  define<points_in_boxes>(m, "points_in_boxes(Tensor points, Tensor boxes) -> Tensor");
  define<points_in_boxes_mask>(m, "points_in_boxes_mask(Tensor points, Tensor boxes) -> Tensor");
  m.def("_box_iou_degrees(Tensor boxes1, Tensor boxes2) -> Tensor", &nms_ops::box_iou_degrees);
  m.def("_check_nms(str name, Tensor boxes, Tensor scores, Tensor? idxs) -> ()",
        &nms_ops::check_nms);

  m.set_python_module("sceneops._nms");
  define<soft_nms, kFloat32, kFloat32>(
      m,
      "soft_nms(Tensor boxes, Tensor scores, float iou_threshold=0.3" + decay +
          ", Tensor? idxs=None) -> (Tensor scores, Tensor indices)",
      kSizedByData);
  // These need no autocast: they return indices, and compute on half types in float32 anyway.
  define<nms>(m, "nms(Tensor boxes, Tensor scores, float iou_threshold) -> Tensor", kSizedByData);
  define<batched_nms>(
      m, "batched_nms(Tensor boxes, Tensor scores, Tensor idxs, float iou_threshold) -> Tensor",
      kSizedByData);
  define<nms_rotated>(
      m,
      "nms_rotated(Tensor boxes, Tensor scores, float iou_threshold, Tensor? idxs=None) -> Tensor",
      kSizedByData);
  define<nms_3d>(
      m, "nms_3d(Tensor boxes, Tensor scores, float iou_threshold, Tensor? idxs=None) -> Tensor",
      kSizedByData);
}

}  // namespace sceneops
