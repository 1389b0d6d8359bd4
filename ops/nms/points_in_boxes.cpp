// points_in_boxes, and its form as a mask.

#include "ops/common/torch/launch.h"
#include "ops/common/torch/operator.h"
#include "ops/nms/host.h"

namespace sceneops {
namespace nms_ops {
namespace {

template <bool kIsMask>
at::Tensor locate_kernel(const at::Tensor& points, const at::Tensor& boxes) {
  const ArgumentChecker check(kIsMask ? "points_in_boxes_mask" : "points_in_boxes");
  const bool is_batch = points.dim() == 3;
  check.require((is_batch || points.dim() == 2) && is_at_least(points.sym_size(-1), 3), "points",
                points.sym_sizes(), "have shape (N, C) or (B, N, C), and start with x, y, z");
  check.floating("points", points);
  check.require(boxes.dim() == points.dim() && are_equal(boxes.sym_size(-1), 7) &&
                    (!is_batch || are_equal(boxes.sym_size(0), points.sym_size(0))),
                "boxes", boxes.sym_sizes(), "have shape ", is_batch ? "(B, T, 7)" : "(T, 7)",
                " for points of shape ", points.sym_sizes());
  check.floating("boxes", boxes);
  check.same_device("boxes", boxes, "points", points);
  c10::SymDimVector sizes(points.sym_sizes());
  sizes.pop_back();
  if (kIsMask) {
    sizes.push_back(boxes.sym_size(-2));
    check.result_fits("boxes", boxes.sym_sizes(), sizes, 1, points.device());
  }
  at::Tensor result = allocate(sizes, kIsMask ? at::kBool : at::kLong, points);
  if (points.is_meta() || result.numel() == 0) return result;
  if (boxes.numel() == 0) return result.fill_(-1);

  const at::ScalarType type = c10::promoteTypes(opmath_type(points), opmath_type(boxes));
  const at::Tensor point_rows = contiguous_as(points, type);
  const at::Tensor box_rows = contiguous_as(boxes, type);
  const LocateParams params{
      matrix_of(point_rows), matrix_of(box_rows), points.size(-2), boxes.size(-2), kIsMask,
      address<void>(result)};
  on_device(points.device(), [&](auto device) { locate_points(device, params); });
  return result;
}

}  // namespace
}  // namespace nms_ops

at::Tensor points_in_boxes(const at::Tensor& points, const at::Tensor& boxes) {
  return call<points_in_boxes>(points, boxes);
}

template <>
Implementation<points_in_boxes> implementation() {
  return {.kernel = nms_ops::locate_kernel<false>, .skips_autograd = true};
}

at::Tensor points_in_boxes_mask(const at::Tensor& points, const at::Tensor& boxes) {
  return call<points_in_boxes_mask>(points, boxes);
}

template <>
Implementation<points_in_boxes_mask> implementation() {
  return {.kernel = nms_ops::locate_kernel<true>, .skips_autograd = true};
}

}  // namespace sceneops
