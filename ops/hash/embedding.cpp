#include "ops/hash/embedding.h"

#include <ATen/ops/embedding_dense_backward.h>
#include <torch/csrc/autograd/custom_function.h>

#include "ops/common/derivatives.h"
#include "ops/common/tensor_maps.h"
#include "ops/hash/rows.h"

namespace sceneops::hash_ops {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

int64_t evictions_of(const Guard& guard) {
  return guard.ledger() ? guard.ledger()->evictions : 0;
}

// The gradient goes to the rows that the keys have when it is computed, in a weight of the shape
// that it has then.
struct EmbeddingFunction : torch::autograd::Function<EmbeddingFunction> {
  static at::Tensor forward(AutogradContext* ctx, const at::Tensor& weight, const State& state,
                            const at::Tensor& query) {
    const auto [index, found, values] = without_autograd(
        [&] { return hash_lookup(*state.slots, state.keys, *state.meta, query, weight); });
    ctx->save_for_backward({index, found});
    // Apart from the saved tensors, whose versions must not change.
    ctx->saved_data["arguments"] =
        variable_list{weight, *state.slots, state.keys, *state.meta, query};
    ctx->saved_data["query_version"] = version_of(query);
    ctx->saved_data["evictions"] = evictions_of(state.guard);
    return values[0];
  }

  static variable_list backward(AutogradContext* ctx, const variable_list& grads) {
    const variable_list held = ctx->saved_data["arguments"].toTensorVector();
    const auto& [weight, slots, keys, meta, query] =
        std::tie(held[0], held[1], held[2], held[3], held[4]);
    const Guard guard(keys);
    backward_begins(guard, weight);
    variable_list saved = ctx->get_saved_variables();
    if (evictions_of(guard) != ctx->saved_data["evictions"].toInt()) {
      TORCH_CHECK(
          version_of(query) == ctx->saved_data["query_version"].toInt(),
          "sceneops::hash_embedding: keys were erased since the forward pass, and its query "
          "was overwritten, so the gradient has no known rows");
      std::tie(saved[0], saved[1]) = hash_find(slots, keys, meta, query);
    }
    const at::Tensor shares = widened(grads[0]).where(saved[1].unsqueeze(1), 0);
    const at::Tensor sums =
        at::embedding_dense_backward_symint(shares, saved[0], weight.sym_size(0), -1, false);
    return {sums.to(grads[0].scalar_type()), {}, {}};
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
