#include "ops/chamfer/autograd.h"

#include <torch/csrc/autograd/custom_function.h>

#include "ops/chamfer/checks.h"
#include "ops/chamfer/composed.h"
#include "ops/common/torch/autograd.h"

namespace sceneops::chamfer_ops::autograd {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// Either operator. Its results are the distances of one direction or of both, then their indices.
struct NeighbourFunction : torch::autograd::Function<NeighbourFunction> {
  template <class Run>
  static variable_list forward(AutogradContext* ctx, const at::Tensor& x, const at::Tensor& y,
                               int64_t norm, const Run& run) {
    variable_list results =
        std::apply([](auto... all) { return variable_list{all...}; }, without_autograd(run));
    ctx->save_for_backward({x, y, results[results.size() / 2], results.back()});
    ctx->saved_data["norm"] = norm;
    ctx->set_materialize_grads(false);
    return results;
  }

  static variable_list backward(AutogradContext* ctx, const variable_list& grads) {
    const variable_list saved = ctx->get_saved_variables();
    const auto with_k = [](const at::Tensor& tensor) {
      return tensor.dim() == 3 ? tensor : tensor.unsqueeze(2);
    };
    variable_list gradients(4);
    const auto add_to = [&](size_t side, const at::Tensor& share) {
      gradients[side] = gradients[side].defined() ? gradients[side].add(share) : share;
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

}  // namespace

ChamferResult chamfer(const at::Tensor& x, const at::Tensor& y,
                      const std::optional<at::Tensor>& x_lengths,
                      const std::optional<at::Tensor>& y_lengths, int64_t norm) {
  const auto run = [&] { return sceneops::chamfer(x, y, x_lengths, y_lengths, norm); };
  if (!needs_derivative(x, y)) return without_autograd(run);
  const variable_list results = NeighbourFunction::apply(x, y, norm, run);
  return {results[0], results[1], results[2], results[3]};
}

TensorPair knn(const at::Tensor& query, const at::Tensor& points, c10::SymInt k,
               const std::optional<at::Tensor>& query_lengths,
               const std::optional<at::Tensor>& point_lengths, int64_t norm) {
  const auto run = [&] {
    return sceneops::knn(query, points, k, query_lengths, point_lengths, norm);
  };
  if (!needs_derivative(query, points)) return without_autograd(run);
  const variable_list results = NeighbourFunction::apply(query, points, norm, run);
  return {results[0], results[1]};
}

TensorPair knn_backward(const at::Tensor& grad, const at::Tensor& query, const at::Tensor& points,
                        const at::Tensor& idx, int64_t norm) {
  if (!needs_derivative(grad, query, points)) {
    return without_autograd([&] { return _knn_backward(grad, query, points, idx, norm); });
  }
  check_knn_backward(grad, query, points, idx, norm);
  return composed_gradients(grad, query, points, idx, norm);
}

}  // namespace sceneops::chamfer_ops::autograd
