#include "ops/hash/rows.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/from_blob.h>
#include <ATen/record_function.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/csrc/autograd/engine.h>

#include "ops/common/torch/launch.h"
#include "ops/common/torch/tensors.h"

namespace sceneops::hash_ops {
namespace {

bool has_a_row_for_each(const at::Tensor& tensor, const at::Tensor& rows) {
  return tensor.dim() >= 1 && tensor.size(0) == rows.size(0) && tensor.device() == rows.device() &&
         tensor.is_contiguous();
}

bool is_known(const Ledger& ledger, const at::Tensor& state) {
  return std::ranges::any_of(ledger.followers, [&](const auto& known) {
    return known._unsafe_get_target() == state.unsafeGetTensorImpl();
  });
}

void remember(Ledger& ledger, const at::Tensor& rows, at::TensorList state) {
  std::erase_if(ledger.followers, [](const auto& known) { return known.expired(); });
  for (const at::Tensor& tensor : state) {
    if (has_a_row_for_each(tensor, rows) && !is_known(ledger, tensor)) {
      ledger.followers.emplace_back(tensor.getIntrusivePtr());
    }
  }
}

at::Tensor as_column(const at::Tensor& flags, const at::Tensor& rows) {
  at::DimVector sizes(rows.dim(), 1);
  sizes[0] = flags.size(0);
  return flags.view(sizes);
}

at::Tensor unmoved_origins(const at::Tensor& rows) {
  const c10::InferenceMode writable_later(false);
  return at::arange(1, rows.size(0) + 1, rows.options().dtype(at::kLong));
}

// These three need the ledger's training mutex.

// On the trainer's behalf, applies to the gradient what other threads have done to the rows.
void settle_gradient(Ledger& ledger, const at::Tensor& parameter) {
  Gradient& known = ledger.gradients[parameter.unsafeGetTensorImpl()];
  const at::Tensor& grad = parameter.grad();
  const at::NoGradGuard no_grad;
  const bool is_known =
      grad.defined() && known.last_seen._unsafe_get_target() == grad.unsafeGetTensorImpl();
  if (is_known && known.origins.defined()) {
    grad.set_(rows_from(known.origins, grad));
  } else if (grad.defined() && grad.size(0) != parameter.size(0)) {
    grad.set_(with_rows(grad, parameter.size(0)));
  }
  known = {WeakTensor(grad.getIntrusivePtr()), {}};
}

void train_here(Ledger& ledger, const at::Tensor& parameter, uint64_t thread) {
  ledger.trainer = thread;
  settle_gradient(ledger, parameter);
}

// What to move or zero with the parameter's rows for its gradient's sake, if anything.
at::Tensor gradient_or_origins(Ledger& ledger, const at::Tensor& parameter) {
  if (ledger.trainer == 0 || ledger.trainer == at::RecordFunction::currentThreadId()) {
    settle_gradient(ledger, parameter);
    return parameter.grad();
  }
  Gradient& known = ledger.gradients[parameter.unsafeGetTensorImpl()];
  if (!known.origins.defined()) known.origins = unmoved_origins(parameter);
  return known.origins;
}

}  // namespace

Access access_to_erase(at::TensorList storage) {
  return std::ranges::any_of(storage, &at::Tensor::requires_grad) ? Access::kReplace
                                                                  : Access::kWrite;
}

std::vector<at::Tensor> with_training_state(const ArgumentChecker& check, const State& state,
                                            at::TensorList storage) {
  std::vector<at::Tensor> all = storage.vec();
  Ledger* const ledger = state.guard.ledger();
  if (!ledger) return all;
  for (const at::Tensor& rows : storage) {
    if (!rows.is_leaf()) continue;
    state.guard.cover(rows);
    const std::scoped_lock lock(ledger->training_mutex);
    const at::Tensor grad = rows.requires_grad() ? gradient_or_origins(*ledger, rows) : rows.grad();
    if (grad.defined()) all.push_back(grad);
  }
  check_storage(check, state, at::TensorList(all).slice(storage.size()));
  for (const WeakTensor& known : ledger->followers) {
    const at::Tensor tensor(known.lock());
    if (tensor.defined() && has_a_row_for_each(tensor, state.keys)) all.push_back(tensor);
  }
  if (!state.guard.is_captured()) {
    ledger->captured.clear();
  } else if (!may_synchronize(state.keys.device())) {
    for (size_t i = storage.size(); i < all.size(); ++i)
      ledger->captured.push_back(all[i].storage());
  }
  return all;
}

void announce_eviction(const State& state) {
  Ledger* const ledger = state.guard.ledger();
  if (!ledger || !ledger->pending_origins.defined() || ledger->pending_origins.use_count() == 1)
    return;
  ledger->pending_origins.set_(unmoved_origins(state.keys));
  remember(*ledger, state.keys, std::exchange(ledger->pending_origins, {}));
}

at::Tensor origins_from_now(Ledger& ledger, const at::Tensor& keys) {
  const std::scoped_lock lock(ledger.training_mutex);
  if (!ledger.pending_origins.defined()) ledger.pending_origins = allocate({0}, at::kLong, keys);
  return ledger.pending_origins;
}

at::Tensor rows_from(const at::Tensor& origins, const at::Tensor& rows) {
  if (origins.is_cuda()) {  // Another stream may have allocated them.
    origins.record_stream(c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(origins.device()));
  }
  const at::Tensor sources = origins.clamp(1, rows.size(0));
  return rows.index_select(0, sources.sub(1)).masked_fill(as_column(sources.ne(origins), rows), 0);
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

void backward_begins(const Guard& guard, const at::Tensor& rows) {
  const auto node = torch::autograd::get_current_node();
  if (!guard.ledger() || !node || !rows.requires_grad() || !rows.is_leaf()) return;
  // On CUDA this is another thread than the trainer, which waits for it.
  const auto train = [ledger = guard.ledger()->shared_from_this(), rows,
                      thread = node->thread_id()] {
    const std::scoped_lock lock(ledger->training_mutex);
    train_here(*ledger, rows, thread);
  };
  train();
  // A pass that fails runs no callback, but destroys it.
  torch::autograd::Engine::get_default_engine().queue_callback(
      [train, lease = guard.lease()]() mutable {
        train();
        lease.reset();
      });
}

void attach_optimizer_state(const at::Tensor& rows, at::TensorList state) {
  const Guard guard(rows, Access::kWrite);
  if (guard.ledger()) remember(*guard.ledger(), rows, state);
}

at::Tensor step_begins(const at::Tensor& parameter, at::TensorList state) {
  const Guard guard(parameter, Access::kWrite);
  for (const at::Tensor& tensor : state) {
    // A fused optimizer would not notice, and would write past the end.
    TORCH_CHECK(tensor.size(0) == parameter.size(0), "sceneops: the optimizer's state has ",
                tensor.size(0), " rows, but the map's capacity is ", parameter.size(0),
                ". Load the optimizer before the map grows, and with the map's own checkpoint");
  }
  if (Ledger* const ledger = guard.ledger()) {
    remember(*ledger, parameter, state);
    const std::scoped_lock lock(ledger->training_mutex);
    train_here(*ledger, parameter, at::RecordFunction::currentThreadId());
  }
  static bool nothing = false;
  return at::from_blob(
      &nothing, {0}, [lease = guard.lease()](void*) {}, at::kBool);
}

}  // namespace sceneops::hash_ops
