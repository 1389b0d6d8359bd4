// hash_embedding: hash_lookup of one weight matrix, with a gradient. The gradient goes to the rows
// that the keys have by the backward pass, which may differ from those that the forward pass read.

#include <ATen/ops/embedding_dense_backward.h>

#include "ops/common/torch/autograd.h"
#include "ops/common/torch/operator.h"
#include "ops/common/torch/tensors.h"
#include "ops/hash/hash.h"
#include "ops/hash/training.h"

namespace sceneops {
namespace hash_ops {
namespace {

void check_weight(const ArgumentChecker& check, const at::Tensor& weight) {
  check.require(weight.dim() == 2, "weight", weight.sym_sizes(), "have shape (capacity, F)");
  check.floating("weight", weight);
}

at::Tensor sums_by_row(const at::Tensor& grad, const at::Tensor& index, const at::Tensor& found,
                       const c10::SymInt& rows) {
  const at::Tensor row_grads = to_opmath(grad).where(found.unsqueeze(1), 0);
  return at::embedding_dense_backward_symint(row_grads, index, rows, -1, false)
      .to(grad.scalar_type());
}

// It takes the State, so that the lock is held from the lookup until the rows are saved.
struct EmbeddingFunction : torch::autograd::Function<EmbeddingFunction> {
  static at::Tensor forward(Context* ctx, const at::Tensor& weight, const State& state,
                            const at::Tensor& query) {
    const auto [index, found, values] = without_autograd(
        [&] { return hash_lookup(*state.slots, state.keys, *state.meta, query, weight); });
    ctx->save_for_backward({index, found});
    PendingRows::save(ctx, state.guard, state.keys, weight);
    return values[0];
  }

  static Gradients backward(Context* ctx, const Gradients& grads) {
    const auto saved = ctx->get_saved_variables();
    const PendingRows pending(ctx);
    if (!has_own_memory(pending.rows())) {  // A compiler is tracing.
      return {_hash_embedding_backward(grads[0], saved[0], saved[1], pending.rows()), {}, {}};
    }
    return {
        pending.remap_gradient(sums_by_row(grads[0], saved[0], saved[1], pending.count())), {}, {}};
  }
};

at::Tensor embedding_backward(const at::Tensor& grad, const at::Tensor& index,
                              const at::Tensor& found, const at::Tensor& weight) {
  const ArgumentChecker check("_hash_embedding_backward");
  check_weight(check, weight);
  check.require(index.dim() == 1, "index", index.sym_sizes(), "have shape (N,)");
  check.rows("grad", grad, index.sym_size(0), weight.sym_sizes().slice(1));
  check.same_dtype_and_device("grad", grad, "weight", weight);
  check.rows("found", found, index.sym_size(0), {});
  check.dtype("index", index, at::kLong);
  check.dtype("found", found, at::kBool);
  check.same_device("index", index, "weight", weight);
  check.same_device("found", found, "weight", weight);
  if (weight.is_meta()) return allocate(weight.sym_sizes(), weight.scalar_type(), weight);
  const at::NoGradGuard no_grad;
  return sums_by_row(grad, index.clamp(0, weight.size(0) - 1), found, weight.size(0));
}

at::Tensor embedding(const at::Tensor& weight, const at::Tensor& slots, const at::Tensor& keys,
                     const at::Tensor& meta, const at::Tensor& query) {
  const ArgumentChecker check("hash_embedding");
  const State state{&slots, keys, nullptr, nullptr, &meta};
  check_weight(check, weight);
  if (needs_derivative(weight)) return EmbeddingFunction::apply(weight, state, query.detach());
  return std::get<2>(hash_lookup(slots, keys, meta, query, weight))[0];
}

}  // namespace
}  // namespace hash_ops

at::Tensor hash_embedding(const at::Tensor& weight, const at::Tensor& slots, const at::Tensor& keys,
                          const at::Tensor& meta, const at::Tensor& query) {
  return call<hash_embedding>(weight, slots, keys, meta, query);
}

template <>
Implementation<hash_embedding> implementation() {
  return {.composite_implicit = hash_ops::embedding};
}

at::Tensor _hash_embedding_backward(const at::Tensor& grad, const at::Tensor& index,
                                    const at::Tensor& found, const at::Tensor& weight) {
  return call<_hash_embedding_backward>(grad, index, found, weight);
}

template <>
Implementation<_hash_embedding_backward> implementation() {
  return {.composite_explicit = hash_ops::embedding_backward, .skips_autograd = true};
}

}  // namespace sceneops
