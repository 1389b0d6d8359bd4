// _list_by_class: a LiDAR detector's last step, in one launch.

#include "ops/common/torch/inference_only.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/operator.h"
#include "ops/detection/boxes_3d.h"
#include "ops/detection/boxes_3d_kernels.h"
#include "ops/detection/host.h"

namespace sceneops {
namespace detection_ops {
namespace {

ListedBoxes list_by_class_kernel(const at::Tensor& boxes, const at::Tensor& scores,
                                 const at::Tensor& labels, const at::Tensor& indices,
                                 const at::Tensor& count, c10::SymInt max_detections) {
  const ArgumentChecker check("_list_by_class");
  check.require(boxes.dim() == 3, "boxes", boxes.sym_sizes(), "have shape (B, K, D)");
  check.floating("boxes", boxes);
  const c10::SymInt images = boxes.sym_size(0);
  check.require(scores.dim() == 2 && are_equal(scores.sym_size(0), images), "scores",
                scores.sym_sizes(), "have shape (", images, ", R)");
  check.same_dtype_and_device("scores", scores, "boxes", boxes);
  const auto check_integers = [&](std::string_view name, const at::Tensor& tensor,
                                  c10::SymIntArrayRef shape, std::string_view whose) {
    check.shape(name, tensor, shape, whose);
    check.dtype(name, tensor, at::kLong);
    check.same_device(name, tensor, "boxes", boxes);
  };
  check_integers("labels", labels, scores.sym_sizes(), "scores");
  check_integers("indices", indices, scores.sym_sizes(), "scores");
  check_integers("count", count, {images}, "the batch");
  check.between("max_detections", max_detections, 1, kMaxValues);
  const c10::SymDimVector shape{images, max_detections, boxes.sym_size(2)};
  check.result_fits("max_detections", max_detections, shape, boxes.element_size(), boxes.device());
  const at::ScalarType real = opmath_type(boxes);
  ListedBoxes listed{allocate(shape, real, boxes), allocate({images, max_detections}, real, boxes),
                     allocate({images, max_detections}, at::kLong, boxes),
                     allocate({images}, at::kLong, boxes)};
  if (boxes.is_meta()) return listed;

  const auto& [listed_boxes, listed_scores, listed_labels, listed_counts] = listed;
  const at::Tensor given[] = {contiguous_opmath(boxes), contiguous_opmath(scores),
                              labels.contiguous(), indices.contiguous(), count.contiguous()};
  const ListParams params{.dtype = dtype_of(listed_boxes),
                          .images = boxes.size(0),
                          .candidates = boxes.size(1),
                          .kept = scores.size(1),
                          .listed = listed_boxes.size(1),
                          .columns = boxes.size(2),
                          .boxes = address<void>(given[0]),
                          .scores = address<void>(given[1]),
                          .labels = address<int64_t>(given[2]),
                          .indices = address<int64_t>(given[3]),
                          .counts = address<int64_t>(given[4]),
                          .listed_boxes = address<void>(listed_boxes),
                          .listed_scores = address<void>(listed_scores),
                          .listed_labels = address<int64_t>(listed_labels),
                          .listed_counts = address<int64_t>(listed_counts)};
  on_device(boxes.device(), [&](auto device) { list_rows(device, params); });
  return listed;
}

}  // namespace

ListedBoxes list_by_class(const at::Tensor& boxes, const at::Tensor& scores,
                          const at::Tensor& labels, const at::Tensor& indices,
                          const at::Tensor& count, c10::SymInt max_detections) {
  return call<list_by_class>(boxes, scores, labels, indices, count, max_detections);
}

}  // namespace detection_ops

template <>
Implementation<detection_ops::list_by_class> implementation() {
  return {.kernel = detection_ops::list_by_class_kernel,
          .autograd = inference_only<detection_ops::list_by_class>};
}

}  // namespace sceneops
