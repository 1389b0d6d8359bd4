// hash_erase_ and hash_clear_. Their `_values_` forms also zero the freed rows, with their
// gradients and optimizer state, so that the next key to get a row inherits nothing.

#include <ATen/core/grad_mode.h>
#include <ATen/ops/arange.h>

#include <algorithm>

#include "ops/common/torch/launch.h"
#include "ops/common/torch/operator.h"
#include "ops/hash/batch.h"
#include "ops/hash/hash.h"
#include "ops/hash/training.h"

namespace sceneops {
namespace hash_ops {
namespace {

// Zeroing a parameter's rows must wait for other threads' backward passes and optimizer steps.
Access access_to_erase(at::TensorList storage) {
  return std::ranges::any_of(storage, &at::Tensor::requires_grad) ? Access::kReplace
                                                                  : Access::kWrite;
}

HashLookup erase_from(const ArgumentChecker& check, const State& state, const at::Tensor& query,
                      at::TensorList storage) {
  check_query(check, state, query);
  check_storage(check, state, storage);
  const QueryResults freed(query);
  if (query.is_meta()) return {freed.index, freed.flag};

  const Query prepared = prepare_query(check, query, state.keys, /*is_checked=*/true);
  before_eviction(state);
  const std::vector<at::Tensor> targets = with_training_state(check, state, storage);
  announce_writes({state.slots, &state.keys, state.live, state.heap, state.meta}, targets);
  const Table table = state.table(check);
  const Batch batch = freed.batch(prepared);
  if (batch.count > 0) on_device(query.device(), [&](auto device) { erase(device, table, batch); });
  if (query.is_cpu()) checked_meta(check, state);  // A rehash may have found damage.
  for (const at::Tensor& target : targets) copy_values(Direction::kScatter, batch, {}, target);
  return {freed.index, freed.flag};
}

HashLookup erase_kernel(const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& live,
                        const at::Tensor& heap, const at::Tensor& meta, const at::Tensor& query) {
  const State state(&slots, keys, &live, &heap, &meta, Access::kWrite);
  return erase_from(ArgumentChecker("hash_erase_"), state, query, {});
}

HashLookup erase_values_kernel(const at::Tensor& slots, const at::Tensor& keys,
                               const at::Tensor& live, const at::Tensor& heap,
                               const at::Tensor& meta, const at::Tensor& query,
                               at::TensorList storage) {
  const State state(&slots, keys, &live, &heap, &meta, access_to_erase(storage));
  return erase_from(ArgumentChecker("hash_erase_values_"), state, query, storage);
}

void clear_all(const ArgumentChecker& check, const State& state, at::TensorList storage) {
  check_state(check, state);
  check_storage(check, state, storage);
  if (state.keys.is_meta()) return;
  const at::NoGradGuard no_grad;
  before_eviction(state);
  const std::vector<at::Tensor> targets = with_training_state(check, state, storage);
  for (const at::Tensor* part : {state.slots, &state.keys, state.live, state.meta}) part->zero_();
  at::Tensor free_indices = *state.heap;
  at::arange_out(free_indices, free_indices.size(0));
  (*state.meta)[0].fill_(kSealedVersion);
  for (const at::Tensor& rows : targets) rows.zero_();
}

void clear(const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& live,
           const at::Tensor& heap, const at::Tensor& meta) {
  const State state(&slots, keys, &live, &heap, &meta, Access::kWrite);
  clear_all(ArgumentChecker("hash_clear_"), state, {});
}

void clear_values(const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& live,
                  const at::Tensor& heap, const at::Tensor& meta, at::TensorList storage) {
  const State state(&slots, keys, &live, &heap, &meta, access_to_erase(storage));
  clear_all(ArgumentChecker("hash_clear_values_"), state, storage);
}

}  // namespace
}  // namespace hash_ops

HashLookup hash_erase_(const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& live,
                       const at::Tensor& heap, const at::Tensor& meta, const at::Tensor& query) {
  return call<hash_erase_>(slots, keys, live, heap, meta, query);
}

template <>
Implementation<hash_erase_> implementation() {
  return {.kernel = hash_ops::erase_kernel, .skips_autograd = true};
}

HashLookup hash_erase_values_(const at::Tensor& slots, const at::Tensor& keys,
                              const at::Tensor& live, const at::Tensor& heap,
                              const at::Tensor& meta, const at::Tensor& query,
                              at::TensorList storage) {
  return call<hash_erase_values_>(slots, keys, live, heap, meta, query, storage);
}

template <>
Implementation<hash_erase_values_> implementation() {
  return {.kernel = hash_ops::erase_values_kernel, .skips_autograd = true};
}

void hash_clear_(const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& live,
                 const at::Tensor& heap, const at::Tensor& meta) {
  call<hash_clear_>(slots, keys, live, heap, meta);
}

template <>
Implementation<hash_clear_> implementation() {
  return {.composite_explicit = hash_ops::clear, .skips_autograd = true};
}

void hash_clear_values_(const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& live,
                        const at::Tensor& heap, const at::Tensor& meta, at::TensorList storage) {
  call<hash_clear_values_>(slots, keys, live, heap, meta, storage);
}

template <>
Implementation<hash_clear_values_> implementation() {
  return {.composite_explicit = hash_ops::clear_values, .skips_autograd = true};
}

}  // namespace sceneops
