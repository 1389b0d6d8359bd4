#include "ops/hash/rows.h"

#include <ATen/core/grad_mode.h>

namespace sceneops::hash_ops {
namespace {

// By parameter. A step that raises leaves its lease until the thread's next.
thread_local std::unordered_map<const c10::TensorImpl*, Lease> step_leases;

bool has_a_row_for_each(const at::Tensor& tensor, const at::Tensor& rows) {
  return tensor.dim() >= 1 && tensor.size(0) == rows.size(0) && tensor.device() == rows.device() &&
         tensor.is_contiguous();
}

bool is_known(const Ledger& ledger, const at::Tensor& state) {
  return std::ranges::any_of(ledger.optimizer_state, [&](const auto& known) {
    return known._unsafe_get_target() == state.unsafeGetTensorImpl();
  });
}

void remember(Ledger& ledger, const at::Tensor& parameter, at::TensorList state) {
  std::erase_if(ledger.optimizer_state, [](const auto& known) { return known.expired(); });
  for (const at::Tensor& tensor : state) {
    if (has_a_row_for_each(tensor, parameter) && !is_known(ledger, tensor)) {
      ledger.optimizer_state.emplace_back(tensor.getIntrusivePtr());
    }
  }
}

// State that was loaded from a checkpoint has missed the growth and pruning since.
void catch_up(const Ledger& ledger, const at::Tensor& parameter, const at::Tensor& state) {
  const at::NoGradGuard no_grad;
  if (state.size(0) != parameter.size(0) &&
      std::ranges::count(ledger.past_capacities, state.size(0)) > 0) {
    state.set_(with_rows(state, parameter.size(0)));
  }
  if (ledger.evictions > 0 && has_a_row_for_each(state, parameter)) {
    // A pruned row is all zeros, and a trained one all but never.
    at::DimVector column(state.dim(), 1);
    column[0] = -1;
    state.masked_fill_(parameter.flatten(1).any(1).logical_not().view(column), 0);
  }
}

}  // namespace

std::vector<at::Tensor> with_training_state(const ArgumentChecker& check, const State& state,
                                            at::TensorList storage) {
  std::vector<at::Tensor> all = storage.vec();
  if (storage.empty() || !state.guard.ledger()) return all;
  for (const at::Tensor& rows : storage) {
    state.guard.cover(rows);
    if (rows.is_leaf() && rows.grad().defined()) all.push_back(rows.grad());
  }
  check_storage(check, state, all);
  for (const auto& known : state.guard.ledger()->optimizer_state) {
    const at::Tensor tensor(known.lock());
    if (tensor.defined() && has_a_row_for_each(tensor, state.keys)) all.push_back(tensor);
  }
  return all;
}

void count_eviction(const State& state) {
  if (Ledger* const ledger = state.guard.ledger()) ++ledger->evictions;
}

at::Tensor with_rows(const at::Tensor& rows, int64_t count) {
  at::DimVector sizes(rows.sizes());
  sizes[0] = count;
  const at::Tensor result = rows.new_empty(sizes);
  const int64_t kept = std::min(count, rows.size(0));
  result.slice(0, 0, kept).copy_(rows.slice(0, 0, kept));
  result.slice(0, kept).zero_();
  return result;
}

void step_begins(const at::Tensor& parameter, at::TensorList state) {
  const Guard guard(parameter, Access::kWrite);
  Ledger* const ledger = guard.ledger();
  if (!ledger) return;
  for (const at::Tensor& tensor : state) {
    if (!is_known(*ledger, tensor)) catch_up(*ledger, parameter, tensor);
  }
  remember(*ledger, parameter, state);
  step_leases[parameter.unsafeGetTensorImpl()] = guard.lease();
}

void step_ends(const at::Tensor& parameter, at::TensorList state) {
  const Guard guard(parameter, Access::kWrite);
  step_leases.erase(parameter.unsafeGetTensorImpl());
  if (guard.ledger()) remember(*guard.ledger(), parameter, state);
}

}  // namespace sceneops::hash_ops
