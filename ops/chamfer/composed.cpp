#include "ops/chamfer/composed.h"

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/zeros_like.h>

#include "ops/common/torch/tensors.h"

namespace sceneops::chamfer_ops {

TensorPair composed_gradients(const at::Tensor& grad, const at::Tensor& query,
                              const at::Tensor& points, const at::Tensor& idx, int64_t norm) {
  const at::Tensor is_missing = idx.lt(0).logical_or(idx.ge(c10::Scalar(points.sym_size(1))));
  // A missing neighbour stands for a first point, which is cut off again.
  const at::Tensor padded = at::constant_pad_nd(to_opmath(points), {0, 0, 1, 0});
  const at::Tensor places = idx.add(1)
                                .masked_fill(is_missing, 0)
                                .flatten(1)
                                .unsqueeze(2)
                                .expand_symint({-1, -1, points.sym_size(2)});
  const at::Tensor neighbours = padded.gather(1, places).view_symint(
      {idx.sym_size(0), idx.sym_size(1), idx.sym_size(2), points.sym_size(2)});
  const at::Tensor differences =
      to_opmath(query).unsqueeze(2).sub(neighbours).masked_fill(is_missing.unsqueeze(3), 0);
  const at::Tensor slopes =
      norm == 2 ? differences.mul(2) : differences.gt(0).to(grad.scalar_type()).mul(2).sub(1);
  // A distance that the loss leaves out adds nothing, even if its points are not finite. Its
  // gradient is 0, or NaN if a function such as a root came between.
  const at::Tensor is_left_out =
      grad.isnan().logical_and(differences.isfinite().all(3).logical_not());
  const at::Tensor weights = grad.masked_fill(is_missing.logical_or(is_left_out), 0).unsqueeze(3);
  // Finite slopes stay, for the derivative by `grad`.
  const at::Tensor is_void = weights.eq(0).logical_and(slopes.isfinite().logical_not());
  const at::Tensor shares = weights.mul(slopes.masked_fill(is_void, 0));
  const at::Tensor sums = at::zeros_like(padded).scatter_add(1, places, shares.flatten(1, 2));
  return {shares.sum(2).contiguous(), sums.slice(1, 1).neg().contiguous()};
}

}  // namespace sceneops::chamfer_ops
