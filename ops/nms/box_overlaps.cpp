// The overlaps of rotated and 3-D boxes. Only the intersection, and the IoU that is made from it
// for losses, have gradients. The other results are detached from autograd.

#include <ATen/ops/cat.h>
#include <ATen/ops/minimum.h>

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
c10::SymDimVector check_pairs(const ArgumentChecker& check, const at::Tensor& boxes1,
                              const at::Tensor& boxes2, bool aligned, bool is_3d) {
  is_3d ? check_cuboids(check, "boxes1", boxes1) : check_boxes(check, "boxes1", boxes1, true);
  is_3d ? check_cuboids(check, "boxes2", boxes2) : check_boxes(check, "boxes2", boxes2, true);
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

template <Measure kMeasure>
at::Tensor overlap_kernel(const at::Tensor& boxes1, const at::Tensor& boxes2, bool aligned) {
  const ArgumentChecker check(kMeasure == Measure::kIou     ? "box_iou_rotated"
                              : kMeasure == Measure::kIou3d ? "box_iou_3d"
                                                            : "box_intersection_rotated");
  const c10::SymDimVector shape =
      check_pairs(check, boxes1, boxes2, aligned, kMeasure == Measure::kIou3d);
  at::Tensor result = allocate(shape, opmath_type(boxes1), boxes1);
  if (boxes1.is_meta() || result.numel() == 0) return result;
  const at::Tensor first = contiguous_opmath(boxes1);
  const at::Tensor second = contiguous_opmath(boxes2);
  const IouParams params{matrix_of(first), matrix_of(second), result.mutable_data_ptr(), aligned,
                         kMeasure};
  on_device(result.device(), [&](auto device) { rotated_ious(device, params); });
  return result;
}

template <auto kFunction>
at::Tensor detached_overlap(const at::Tensor& boxes1, const at::Tensor& boxes2, bool aligned) {
  return without_autograd([&] { return kFunction(boxes1, boxes2, aligned); });
}

at::Tensor iou_from_above(const at::Tensor& boxes1, const at::Tensor& boxes2, bool aligned) {
  check_pairs(ArgumentChecker("box_iou_bev"), boxes1, boxes2, aligned, true);
  return box_iou_rotated(footprints(boxes1), footprints(boxes2), aligned);
}

std::tuple<at::Tensor, at::Tensor> intersection_backward_kernel(const at::Tensor& grad,
                                                                const at::Tensor& boxes1,
                                                                const at::Tensor& boxes2,
                                                                bool aligned) {
  const ArgumentChecker check("_box_intersection_backward");
  check.shape("grad", grad, check_pairs(check, boxes1, boxes2, aligned, false), "the result");
  check.floating("grad", grad);
  check.same_device("grad", grad, "boxes1", boxes1);
  const at::ScalarType type = opmath_type(boxes1);
  at::Tensor grad1 = allocate(boxes1.sym_sizes(), type, boxes1);
  at::Tensor grad2 = allocate(boxes2.sym_sizes(), type, boxes1);
  if (grad.is_meta()) return {grad1, grad2};

  const at::Tensor factors = contiguous_as(grad, type);
  const at::Tensor first = contiguous_opmath(boxes1);
  const at::Tensor second = contiguous_opmath(boxes2);
  const int64_t row = aligned ? 0 : second.size(0);
  on_device(grad.device(), [&](auto device) {
    intersection_gradient(device, {matrix_of(first), matrix_of(second), address<void>(factors), row,
                                   1, aligned, address<void>(grad1)});
    intersection_gradient(device, {matrix_of(second), matrix_of(first), address<void>(factors), 1,
                                   row, aligned, address<void>(grad2)});
  });
  return {grad1, grad2};
}

struct IntersectionDerivative {
  static void setup_context(Context* ctx, const at::Tensor& /*areas*/, const at::Tensor& boxes1,
                            const at::Tensor& boxes2, bool aligned) {
    ctx->save_for_backward({boxes1, boxes2});
    ctx->saved_data["aligned"] = aligned;
  }

  static Gradients backward(Context* ctx, const Gradients& grads) {
    const std::vector<at::Tensor> saved = ctx->get_saved_variables();
    const auto both = _box_intersection_backward(grads[0], saved[0], saved[1],
                                                 ctx->saved_data["aligned"].toBool());
    return {std::get<0>(both), std::get<1>(both)};
  }
};

at::Tensor iou_for_losses(const at::Tensor& boxes1, const at::Tensor& boxes2) {
  const ArgumentChecker check("diff_iou_rotated");
  check.require(boxes1.dim() >= 1 && (boxes1.sym_size(-1) == 5 || boxes1.sym_size(-1) == 7),
                "boxes1", boxes1.sym_sizes(), "have shape (..., 5) or (..., 7)");
  check.floating("boxes1", boxes1);
  check.shape("boxes2", boxes2, boxes1.sym_sizes(), "boxes1");
  check.same_dtype_and_device("boxes2", boxes2, "boxes1", boxes1);
  const bool is_3d = boxes1.sym_size(-1) == 7;
  const auto as_rows = [](const at::Tensor& boxes) {
    return to_opmath(boxes).unsqueeze(0).flatten(0, -2);
  };
  // A pair that is not finite gives NaN, which must not reach the gradients if a loss masks it.
  const at::Tensor is_invalid =
      as_rows(boxes1).isfinite().logical_and(as_rows(boxes2).isfinite()).all(1, true).logical_not();
  const at::Tensor first = as_rows(boxes1).masked_fill(is_invalid, 0);
  const at::Tensor second = as_rows(boxes2).masked_fill(is_invalid, 0);
  const auto size_of = [&](const at::Tensor& boxes) {
    const at::Tensor product = boxes.select(1, 3).mul(boxes.select(1, is_3d ? 4 : 2));
    return is_3d ? product.mul(boxes.select(1, 5)) : product;
  };

  at::Tensor overlap = is_3d ? box_intersection_rotated(footprints(first), footprints(second), true)
                             : box_intersection_rotated(first, second, true);
  if (is_3d) {  // As in Cuboid::iou.
    const at::Tensor height1 = first.select(1, 5);
    const at::Tensor height2 = second.select(1, 5);
    const at::Tensor apart = first.select(1, 2).sub(second.select(1, 2)).abs();
    overlap = overlap.mul(
        at::minimum(at::minimum(height1, height2), height1.add(height2).div(2).sub(apart)).relu());
  }
  const at::Tensor united = size_of(first).add(size_of(second)).sub(overlap);
  // An empty union would give NaN.
  return overlap.div(united.masked_fill(overlap.eq(0), 1))
      .masked_fill(is_invalid.squeeze(1), NAN)
      .view_as(boxes1.select(-1, 0));
}

}  // namespace

at::Tensor footprints(const at::Tensor& cuboids) {
  return at::cat({cuboids.narrow(1, 0, 2), cuboids.narrow(1, 3, 2), cuboids.narrow(1, 6, 1)}, 1);
}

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
  return {.kernel = nms_ops::overlap_kernel<nms_ops::Measure::kIou>,
          .autograd = nms_ops::detached_overlap<box_iou_rotated>};
}

at::Tensor box_iou_3d(const at::Tensor& boxes1, const at::Tensor& boxes2, bool aligned) {
  return call<box_iou_3d>(boxes1, boxes2, aligned);
}

template <>
Implementation<box_iou_3d> implementation() {
  return {.kernel = nms_ops::overlap_kernel<nms_ops::Measure::kIou3d>,
          .autograd = nms_ops::detached_overlap<box_iou_3d>};
}

at::Tensor box_iou_bev(const at::Tensor& boxes1, const at::Tensor& boxes2, bool aligned) {
  return call<box_iou_bev>(boxes1, boxes2, aligned);
}

template <>
Implementation<box_iou_bev> implementation() {
  return {.composite_implicit = nms_ops::iou_from_above};
}

at::Tensor box_intersection_rotated(const at::Tensor& boxes1, const at::Tensor& boxes2,
                                    bool aligned) {
  return call<box_intersection_rotated>(boxes1, boxes2, aligned);
}

template <>
Implementation<box_intersection_rotated> implementation() {
  return {.kernel = nms_ops::overlap_kernel<nms_ops::Measure::kIntersection>,
          .autograd = differentiate<box_intersection_rotated, nms_ops::IntersectionDerivative>};
}

std::tuple<at::Tensor, at::Tensor> _box_intersection_backward(const at::Tensor& grad,
                                                              const at::Tensor& boxes1,
                                                              const at::Tensor& boxes2,
                                                              bool aligned) {
  return call<_box_intersection_backward>(grad, boxes1, boxes2, aligned);
}

template <>
Implementation<_box_intersection_backward> implementation() {
  return {
      .kernel = nms_ops::intersection_backward_kernel,
      .autograd =
          differentiate<_box_intersection_backward, NoSecondDerivative<box_intersection_rotated>>};
}

at::Tensor diff_iou_rotated(const at::Tensor& boxes1, const at::Tensor& boxes2) {
  return call<diff_iou_rotated>(boxes1, boxes2);
}

template <>
Implementation<diff_iou_rotated> implementation() {
  return {.composite_implicit = nms_ops::iou_for_losses};
}

}  // namespace sceneops
