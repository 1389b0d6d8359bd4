// _finish_detections: a detector's last step, in one launch.

#include <vector>

#include "ops/common/torch/autograd.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/operator.h"
#include "ops/detection/host.h"
#include "ops/detection/operators.h"

namespace sceneops {
namespace detection_ops {
namespace {

using Finished = std::tuple<at::Tensor, at::Tensor, at::Tensor>;

Finished finish_kernel(const at::Tensor& boxes, const at::Tensor& scores, const at::Tensor& count,
                       const at::Tensor& in_range, c10::SymIntArrayRef image_size,
                       c10::SymIntArrayRef original_size) {
  const ArgumentChecker check("_finish_detections");
  check.require(boxes.dim() == 3 && are_equal(boxes.sym_size(2), 4), "boxes", boxes.sym_sizes(),
                "have shape (B, M, 4)");
  check.floating("boxes", boxes);
  check.shape("scores", scores, boxes.sym_sizes().slice(0, 2), "the rows");
  check.same_dtype_and_device("scores", scores, "boxes", boxes);
  check.shape("count", count, {boxes.sym_size(0)}, "the batch");
  check.dtype("count", count, at::kLong);
  check.same_device("count", count, "boxes", boxes);
  check.shape("in_range", in_range, {boxes.sym_size(0)}, "the batch");
  check.dtype("in_range", in_range, at::kBool);
  check.same_device("in_range", in_range, "boxes", boxes);
  check_size(check, "image_size", image_size);
  check_size(check, "original_size", original_size);
  const at::ScalarType real = opmath_type(boxes);
  Finished finished{allocate(boxes.sym_sizes(), real, boxes),
                    allocate(scores.sym_sizes(), real, boxes),
                    allocate(count.sym_sizes(), at::kLong, boxes)};
  if (boxes.is_meta()) return finished;

  const auto& [new_boxes, new_scores, new_count] = finished;
  const at::Tensor given_boxes = contiguous_opmath(boxes);
  const at::Tensor given_scores = contiguous_opmath(scores);
  const at::Tensor given_count = count.contiguous();
  const at::Tensor flags = in_range.contiguous();
  const auto scale = [&](int axis) {
    return static_cast<double>(original_size[axis].expect_int()) /
           static_cast<double>(image_size[axis].expect_int());
  };
  const FinishParams params{.dtype = dtype_of(new_boxes),
                            .images = boxes.size(0),
                            .rows = boxes.size(1),
                            .boxes = address<void>(given_boxes),
                            .scores = address<void>(given_scores),
                            .counts = address<int64_t>(given_count),
                            .in_range = address<bool>(flags),
                            .scales = {scale(1), scale(0)},
                            .new_boxes = address<void>(new_boxes),
                            .new_scores = address<void>(new_scores),
                            .new_counts = address<int64_t>(new_count)};
  on_device(boxes.device(), [&](auto device) { finish_rows(device, params); });
  return finished;
}

// The operator multiplies each value by a number, which may be NaN, so it is its own derivative.
struct FinishDerivative {
  static void setup_context(Context* ctx, const Finished& /*finished*/, const at::Tensor& /*boxes*/,
                            const at::Tensor& /*scores*/, const at::Tensor& count,
                            const at::Tensor& in_range, c10::SymIntArrayRef image_size,
                            c10::SymIntArrayRef original_size) {
    ctx->save_for_backward({count, in_range});
    ctx->saved_data["image_size"] = image_size;
    ctx->saved_data["original_size"] = original_size;
  }

  static Gradients backward(Context* ctx, const Gradients& grads) {
    const Gradients saved = ctx->get_saved_variables();
    const auto [boxes, scores, count] = finish_detections(
        grads[0], grads[1], saved[0], saved[1], ctx->saved_data["image_size"].toSymIntVector(),
        ctx->saved_data["original_size"].toSymIntVector());
    return {boxes, scores};
  }
};

}  // namespace

Finished finish_detections(const at::Tensor& boxes, const at::Tensor& scores,
                           const at::Tensor& count, const at::Tensor& in_range,
                           c10::SymIntArrayRef image_size, c10::SymIntArrayRef original_size) {
  return call<finish_detections>(boxes, scores, count, in_range, image_size, original_size);
}

}  // namespace detection_ops

template <>
Implementation<detection_ops::finish_detections> implementation() {
  return {
      .kernel = detection_ops::finish_kernel,
      .autograd = differentiate<detection_ops::finish_detections, detection_ops::FinishDerivative>};
}

}  // namespace sceneops
