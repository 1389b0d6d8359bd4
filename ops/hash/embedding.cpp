#include "ops/hash/embedding.h"

#include <ATen/ops/embedding_dense_backward.h>
#include <torch/csrc/autograd/custom_function.h>

#include "ops/common/derivatives.h"
#include "ops/common/tensor_maps.h"
#include "ops/hash/pending_rows.h"

namespace sceneops::hash_ops {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct EmbeddingFunction : torch::autograd::Function<EmbeddingFunction> {
  static at::Tensor forward(AutogradContext* ctx, const at::Tensor& weight, const State& state,
                            const at::Tensor& query) {
    const auto [index, found, values] = without_autograd(
        [&] { return hash_lookup(*state.slots, state.keys, *state.meta, query, weight); });
    ctx->save_for_backward({index, found});
    PendingRows::save(ctx, state.keys, weight);
    return values[0];
  }

  static variable_list backward(AutogradContext* ctx, const variable_list& grads) {
    const variable_list saved = ctx->get_saved_variables();
    const PendingRows pending(ctx);
    const at::Tensor shares = widened(grads[0]).where(saved[1].unsqueeze(1), 0);
    const at::Tensor sums =
        at::embedding_dense_backward_symint(shares, saved[0], pending.count(), -1, false);
    return {pending.deliver(sums.to(grads[0].scalar_type())), {}, {}};
  }
};

}  // namespace

at::Tensor embedding(const at::Tensor& weight, const at::Tensor& slots, const at::Tensor& keys,
                     const at::Tensor& meta, const at::Tensor& query) {
  const ArgumentChecker check("hash_embedding");
  const State state{&slots, keys, nullptr, nullptr, &meta};
  check.require(weight.dim() == 2, "weight", weight.sym_sizes(), "have shape (capacity, F)");
  check.floating("weight", weight);
  if (needs_derivative(weight)) return EmbeddingFunction::apply(weight, state, query.detach());
  return std::get<2>(hash_lookup(slots, keys, meta, query, weight))[0];
}

}  // namespace sceneops::hash_ops
