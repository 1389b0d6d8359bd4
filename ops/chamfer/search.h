// The host code that the searches share: their launch, and their derivative.

#pragma once

#include "ops/chamfer/chamfer.h"
#include "ops/chamfer/checks.h"
#include "ops/chamfer/kernels.h"
#include "ops/common/torch/autograd.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/tensors.h"

namespace sceneops::chamfer_ops {

// Undefined for a side that asks for no neighbours.
struct Results {
  at::Tensor distances;
  at::Tensor indices;
};

// The kernels skip padded queries, and the ranks past a cloud's length.
inline void fill_with_padding(const Results& results) {
  if (!results.indices.defined()) return;
  results.distances.fill_(-0.0);
  results.indices.fill_(-1);
}

inline Results allocate_results(c10::SymIntArrayRef sizes, const at::Tensor& points) {
  return {allocate(sizes, opmath_type(points), points), allocate(sizes, at::kLong, points)};
}

inline Side side_of(const ContiguousClouds& clouds, const Results& results) {
  return {clouds.view(), address<void>(results.distances), address<int64_t>(results.indices)};
}

inline SearchParams search_params(const ContiguousClouds& queries, const Results& of_queries,
                                  const ContiguousClouds& targets, const Results& of_targets,
                                  int64_t norm, int64_t k) {
  const at::Tensor& points = queries.points;
  return {side_of(queries, of_queries),
          side_of(targets, of_targets),
          static_cast<int>(points.size(0)),
          points.size(2),
          static_cast<int>(points.element_size()),
          static_cast<int>(norm),
          k};
}

inline void launch_search(c10::Device where, const SearchParams& params, std::optional<Ball> ball) {
  on_device(where, [&](auto device) {
    ball ? find_in_balls(device, params, *ball) : find_neighbours(device, params);
  });
}

// Fills the results of a checked call.
inline void run_search(const Arguments& arguments, const Results& of_queries,
                       const Results& of_targets, std::optional<Ball> ball = {}) {
  const auto& [first, second] = arguments.sides;
  const bool is_ragged = first.lengths.defined() || second.lengths.defined();
  check_length_values(ArgumentChecker(arguments.operator_name), arguments.sides);
  const int64_t k = arguments.k.expect_int();
  const bool is_empty = of_queries.indices.numel() == 0 || second.points.numel() == 0;
  if (is_ragged || is_empty || k > second.points.size(1)) {
    fill_with_padding(of_queries);
    fill_with_padding(of_targets);
  }
  if (is_empty) return;

  const ContiguousClouds queries(first.points, first.lengths);
  const ContiguousClouds targets(second.points, second.lengths);
  launch_search(first.points.device(),
                search_params(queries, of_queries, targets, of_targets, arguments.norm, k), ball);
}

// An operator's one plain integer is its norm. Those without one use the Euclidean.
template <class... Options>
int64_t norm_among(const Options&... options) {
  if constexpr ((std::is_same_v<Options, int64_t> || ...)) {
    return std::get<const int64_t&>(std::tie(options...));
  } else {
    return 2;
  }
}

// For an operator whose results are the distances of one direction or both, and then their
// indices. The neighbours count as fixed. It can be differentiated any number of times.
struct SearchDerivative {
  template <class... Tensors>
  static void setup_context(Context* ctx, const std::tuple<Tensors...>& results,
                            const at::Tensor& x, const at::Tensor& y, const auto&... rest) {
    constexpr size_t kCount = sizeof...(Tensors);
    ctx->save_for_backward({x, y, std::get<kCount / 2>(results), std::get<kCount - 1>(results)});
    ctx->saved_data["norm"] = norm_among(rest...);
    ctx->set_materialize_grads(false);
  }

  static Gradients backward(Context* ctx, const Gradients& grads) {
    const std::vector<at::Tensor> saved = ctx->get_saved_variables();
    const auto with_k = [](const at::Tensor& tensor) {
      return tensor.dim() == 3 ? tensor : tensor.unsqueeze(2);
    };
    Gradients gradients(2);
    const auto add_to = [&](size_t side, const at::Tensor& term) {
      gradients[side] = gradients[side].defined() ? gradients[side].add(term) : term;
    };
    for (size_t side = 0; side < grads.size() / 2; ++side) {
      if (!grads[side].defined()) continue;
      const auto [own, other] =
          _knn_backward(with_k(grads[side]), saved[side], saved[1 - side], with_k(saved[2 + side]),
                        ctx->saved_data["norm"].toInt());
      if (ctx->needs_input_grad(side)) add_to(side, own);
      if (ctx->needs_input_grad(1 - side)) add_to(1 - side, other);
    }
    return gradients;
  }
};

}  // namespace sceneops::chamfer_ops
