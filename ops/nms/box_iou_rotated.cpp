// box_iou_rotated, and its variant for angles in degrees. The result is detached from autograd.

#include <numbers>

#include "ops/common/torch/autograd.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/operator.h"
#include "ops/common/torch/tensors.h"
#include "ops/nms/host.h"
#include "ops/nms/nms.h"

namespace sceneops {
namespace nms_ops {
namespace {

// Returns the result's shape.
c10::SymDimVector check_iou(const at::Tensor& boxes1, const at::Tensor& boxes2, bool aligned) {
  const ArgumentChecker check("box_iou_rotated");
  check_boxes(check, "boxes1", boxes1, true);
  check_boxes(check, "boxes2", boxes2, true);
  check.same_dtype_and_device("boxes2", boxes2, "boxes1", boxes1);
  if (aligned) {
    check.require(are_equal(boxes1.sym_size(0), boxes2.sym_size(0)), "boxes2", boxes2.sym_sizes(),
                  "have the shape of boxes1, ", boxes1.sym_sizes(), ", when aligned");
    return {boxes1.sym_size(0)};
  }
  c10::SymDimVector shape{boxes1.sym_size(0), boxes2.sym_size(0)};
  check.result_fits("the rows of boxes1 and boxes2", c10::SymIntArrayRef(shape), shape,
                    static_cast<int64_t>(c10::elementSize(opmath_type(boxes1))), boxes1.device());
  return shape;
}

at::Tensor iou_kernel(const at::Tensor& boxes1, const at::Tensor& boxes2, bool aligned) {
  const c10::SymDimVector shape = check_iou(boxes1, boxes2, aligned);
  at::Tensor ious = allocate(shape, opmath_type(boxes1), boxes1);
  if (boxes1.is_meta() || ious.numel() == 0) return ious;
  const at::Tensor first = contiguous_opmath(boxes1);
  const at::Tensor second = contiguous_opmath(boxes2);
  const IouParams params{matrix_of(first), matrix_of(second), ious.mutable_data_ptr(), aligned};
  on_device(ious.device(), [&](auto device) { rotated_ious(device, params); });
  return ious;
}

at::Tensor iou_autograd(const at::Tensor& boxes1, const at::Tensor& boxes2, bool aligned) {
  return without_autograd([&] { return box_iou_rotated(boxes1, boxes2, aligned); });
}

}  // namespace

at::Tensor box_iou_degrees(const at::Tensor& boxes1, const at::Tensor& boxes2) {
  const auto in_radians = [](const at::Tensor& boxes) {
    if (boxes.dim() != 2 || boxes.sym_size(1) != 5 || !boxes.is_floating_point() ||
        !is_at_most(boxes.sym_size(0), kMaxCandidates)) {
      return boxes;  // For box_iou_rotated to refuse.
    }
    at::Tensor converted = boxes.to(c10::promoteTypes(boxes.scalar_type(), at::kFloat)).clone();
    converted.select(1, 4).mul_(-std::numbers::pi / 180);
    return converted;
  };
  return box_iou_rotated(in_radians(boxes1), in_radians(boxes2));
}

}  // namespace nms_ops

at::Tensor box_iou_rotated(const at::Tensor& boxes1, const at::Tensor& boxes2, bool aligned) {
  return call<box_iou_rotated>(boxes1, boxes2, aligned);
}

template <>
Implementation<box_iou_rotated> implementation() {
  return {.kernel = nms_ops::iou_kernel, .autograd = nms_ops::iou_autograd};
}

}  // namespace sceneops
