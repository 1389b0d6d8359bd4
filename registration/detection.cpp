#include "ops/detection/boxes_3d.h"
#include "ops/detection/centers.h"
#include "ops/detection/operators.h"
#include "registration/define.h"

namespace sceneops {

// None needs autocast: they compute on half types in float32 anyway.
TORCH_LIBRARY_FRAGMENT(sceneops, m) {
  define<detection_ops::decode_boxes_3d>(
      m,
      "_decode_boxes_3d(Tensor class_map, Tensor box_map, Tensor direction_map, Tensor? bias, "
      "Tensor picks, float[] anchors, float[] point_range, float direction_offset) "
      "-> (Tensor boxes, Tensor footprints, Tensor scores)");
  define<detection_ops::list_by_class>(
      m,
      "_list_by_class(Tensor boxes, Tensor scores, Tensor labels, Tensor indices, Tensor count, "
      "SymInt max_detections) -> (Tensor boxes, Tensor scores, Tensor labels, Tensor count)");
  define<detection_ops::center_branches>(
      m,
      "_center_branches(Tensor features, Tensor picks, int classes, Tensor first_weight, "
      "Tensor first_bias, Tensor second_weight, Tensor second_bias, int[] sizes) -> Tensor");
  define<detection_ops::detect_centers>(
      m,
      "_detect_centers(Tensor heatmaps, Tensor picks, Tensor values, int[] task_sizes, "
      "float[] cells, float[] center_range, float score_threshold, float nms_threshold, "
      "float[]? min_radius, int max_per_task) "
      "-> (Tensor boxes, Tensor scores, Tensor labels, Tensor count)");
  define<detection_ops::topk_map>(m,
                                  "_topk_map(Tensor scores, int k, int group=1, Tensor? bias=None, "
                                  "float? threshold=None) -> Tensor");
  define<detection_ops::anchor_candidates>(
      m,
      "_anchor_candidates(Tensor[] class_maps, Tensor[] box_maps, SymInt[] regions, "
      "Tensor? class_bias, Tensor? box_bias, Tensor cell_anchors, int classes, SymInt[] "
      "padded_size, "
      "SymInt[] image_size, int? k, float score_threshold, float max_log_growth) "
      "-> (Tensor boxes, Tensor scores, Tensor anchors, Tensor indices)");
  define<detection_ops::anchor_proposals>(
      m,
      "_anchor_proposals(Tensor[] class_maps, Tensor[] box_maps, SymInt[] regions, "
      "Tensor? class_bias, Tensor? box_bias, Tensor cell_anchors, SymInt[] padded_size, "
      "SymInt[] image_size, int k, float least_score, float least_side, float max_log_growth) "
      "-> (Tensor boxes, Tensor logits)");
  define<detection_ops::finish_detections>(
      m,
      "_finish_detections(Tensor boxes, Tensor scores, Tensor count, Tensor in_range, "
      "SymInt[] image_size, SymInt[] original_size) -> (Tensor boxes, Tensor scores, Tensor "
      "count)");
  define<detection_ops::pack_maps>(
      m, "_pack_maps(Tensor[] maps, SymInt[] regions) -> (Tensor packed, Tensor residual)");
  define<detection_ops::group_norm_regions>(
      m,
      "_group_norm_regions(Tensor input, SymInt[] regions, int groups, Tensor weight, Tensor bias, "
      "float epsilon) -> Tensor");
}

}  // namespace sceneops
