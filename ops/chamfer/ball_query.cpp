// ball_query: the first points within a radius of each query.

#include "ops/chamfer/chamfer.h"
#include "ops/chamfer/search.h"
#include "ops/common/torch/operator.h"

namespace sceneops {
namespace chamfer_ops {
namespace {

TensorPair ball_query_kernel(const at::Tensor& query, const at::Tensor& points, double radius,
                             c10::SymInt k, const Lengths& query_lengths,
                             const Lengths& point_lengths, double min_radius) {
  const Arguments arguments{
      "ball_query",
      {{{query, "query", query_lengths.value_or(at::Tensor()), "query_lengths"},
        {points, "points", point_lengths.value_or(at::Tensor()), "point_lengths"}}},
      2,
      k};
  check_arguments(arguments);
  const Ball ball = check_ball(arguments.operator_name, radius, min_radius, opmath_type(points));
  const Results results = allocate_results({query.sym_size(0), query.sym_size(1), k}, query);
  if (!query.is_meta()) run_search(arguments, results, {}, ball);
  return {results.distances, results.indices};
}

}  // namespace
}  // namespace chamfer_ops

TensorPair ball_query(const at::Tensor& query, const at::Tensor& points, double radius,
                      c10::SymInt k, const std::optional<at::Tensor>& query_lengths,
                      const std::optional<at::Tensor>& point_lengths, double min_radius) {
  return call<ball_query>(query, points, radius, k, query_lengths, point_lengths, min_radius);
}

template <>
Implementation<ball_query> implementation() {
  return {.kernel = chamfer_ops::ball_query_kernel,
          .autograd = differentiate<ball_query, chamfer_ops::SearchDerivative>};
}

}  // namespace sceneops
