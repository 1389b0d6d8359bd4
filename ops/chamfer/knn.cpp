// knn, and the backward operator that serves every search of this family.

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/zeros_like.h>

#include "ops/chamfer/chamfer.h"
#include "ops/chamfer/search.h"
#include "ops/common/torch/operator.h"
#include "ops/common/torch/weighted_rows.h"

namespace sceneops {
namespace chamfer_ops {
namespace {

TensorPair knn_kernel(const at::Tensor& query, const at::Tensor& points, c10::SymInt k,
                      const Lengths& query_lengths, const Lengths& point_lengths, int64_t norm) {
  const Arguments arguments{
      "knn",
      {{{query, "query", query_lengths.value_or(at::Tensor()), "query_lengths"},
        {points, "points", point_lengths.value_or(at::Tensor()), "point_lengths"}}},
      norm,
      k};
  check_arguments(arguments);
  const Results results = allocate_results({query.sym_size(0), query.sym_size(1), k}, query);
  if (!query.is_meta()) run_search(arguments, results, {});
  return {results.distances, results.indices};
}

void check_knn_backward(const at::Tensor& grad, const at::Tensor& query, const at::Tensor& points,
                        const at::Tensor& idx, int64_t norm) {
  check_arguments(
      {"_knn_backward", {{{query, "query", {}, ""}, {points, "points", {}, ""}}}, norm, 0});
  const ArgumentChecker check("_knn_backward");
  check.require(idx.dim() == 3 && has_rows_of(idx, query), "idx", idx.sym_sizes(),
                "have shape (B, N, k) to match query, ", query.sym_sizes());
  check.dtype("idx", idx, at::kLong);
  check.same_device("idx", idx, "query", query);
  check.shape("grad", grad, idx.sym_sizes(), "idx");
  check.dtype("grad", grad, opmath_type(query));
  check.same_device("grad", grad, "query", query);
}

// _knn_backward from torch's operators: slower, but differentiable, and deterministic on request.
TensorPair composite_backward(const at::Tensor& grad, const at::Tensor& query,
                              const at::Tensor& points, const at::Tensor& idx, int64_t norm) {
  const at::Tensor is_missing = idx.lt(0).logical_or(idx.ge(c10::Scalar(points.sym_size(1))));
  // Missing neighbours point at a padding row in front of the points, which is cut off at the end.
  const at::Tensor padded = at::constant_pad_nd(to_opmath(points), {0, 0, 1, 0});
  const at::Tensor rows = idx.add(1)
                              .masked_fill(is_missing, 0)
                              .flatten(1)
                              .unsqueeze(2)
                              .expand_symint({-1, -1, points.sym_size(2)});
  const at::Tensor neighbours = padded.gather(1, rows).view_symint(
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
  // Zero times an infinite slope must be zero. Finite slopes stay, for the derivative by `grad`.
  const at::Tensor is_zero_times_infinity =
      weights.eq(0).logical_and(slopes.isfinite().logical_not());
  const at::Tensor terms = weights.mul(slopes.masked_fill(is_zero_times_infinity, 0));
  const at::Tensor sums = at::zeros_like(padded).scatter_add(1, rows, terms.flatten(1, 2));
  return {terms.sum(2).contiguous(), sums.slice(1, 1).neg().contiguous()};
}

TensorPair backward_kernel(const at::Tensor& grad, const at::Tensor& query,
                           const at::Tensor& points, const at::Tensor& idx, int64_t norm) {
  check_knn_backward(grad, query, points, idx, norm);
  // The CUDA kernel is for float32 alone, and adds with atomics in an order that varies.
  if (must_add_in_order(grad)) {
    return composite_backward(grad, query, points, idx, norm);
  }
  at::Tensor grad_query = allocate(query.sym_sizes(), grad.scalar_type(), grad);
  at::Tensor grad_points = allocate(points.sym_sizes(), grad.scalar_type(), grad);
  if (grad.is_meta()) return {grad_query, grad_points};
  grad_points.zero_();
  if (grad_query.numel() == 0) return {grad_query, grad_points};

  const ContiguousClouds queries(query, {});
  const ContiguousClouds targets(points, {});
  const Results results{grad.contiguous(), idx.contiguous()};
  const BackwardParams params{search_params(queries, results, targets, {}, norm, idx.size(2)),
                              grad_query.mutable_data_ptr(), grad_points.mutable_data_ptr()};
  on_device(grad.device(), [&](auto device) { distance_backward(device, params); });
  return {grad_query, grad_points};
}

// For a second derivative, autograd records the composite form.
TensorPair backward_autograd(const at::Tensor& grad, const at::Tensor& query,
                             const at::Tensor& points, const at::Tensor& idx, int64_t norm) {
  if (!needs_derivative(grad, query, points)) {
    return without_autograd([&] { return _knn_backward(grad, query, points, idx, norm); });
  }
  check_knn_backward(grad, query, points, idx, norm);
  return composite_backward(grad, query, points, idx, norm);
}

}  // namespace
}  // namespace chamfer_ops

TensorPair knn(const at::Tensor& query, const at::Tensor& points, c10::SymInt k,
               const std::optional<at::Tensor>& query_lengths,
               const std::optional<at::Tensor>& point_lengths, int64_t norm) {
  return call<knn>(query, points, k, query_lengths, point_lengths, norm);
}

template <>
Implementation<knn> implementation() {
  return {.kernel = chamfer_ops::knn_kernel,
          .autograd = differentiate<knn, chamfer_ops::SearchDerivative>};
}

TensorPair _knn_backward(const at::Tensor& grad, const at::Tensor& query, const at::Tensor& points,
                         const at::Tensor& idx, int64_t norm) {
  return call<_knn_backward>(grad, query, points, idx, norm);
}

template <>
Implementation<_knn_backward> implementation() {
  return {.kernel = chamfer_ops::backward_kernel, .autograd = chamfer_ops::backward_autograd};
}

}  // namespace sceneops
