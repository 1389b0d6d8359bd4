// How gradients and optimizer state follow a map's rows, and the hooks that optimizers call.

#include <ATen/core/grad_mode.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/from_blob.h>
#include <ATen/record_function.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/csrc/autograd/engine.h>

#include "ops/common/torch/launch.h"
#include "ops/common/torch/tensors.h"
#include "ops/hash/training.h"

namespace sceneops::hash_ops {
namespace {

bool has_a_row_for_each(const at::Tensor& tensor, const at::Tensor& rows) {
  return tensor.dim() >= 1 && tensor.size(0) == rows.size(0) && tensor.device() == rows.device() &&
         tensor.is_contiguous();
}

bool is_attached(const ControlBlock& control, const at::Tensor& state) {
  return std::ranges::any_of(control.attached, [&](const auto& known) {
    return known._unsafe_get_target() == state.unsafeGetTensorImpl();
  });
}

void attach(ControlBlock& control, const at::Tensor& rows, at::TensorList state) {
  std::erase_if(control.attached, [](const auto& known) { return known.expired(); });
  for (const at::Tensor& tensor : state) {
    if (has_a_row_for_each(tensor, rows) && !is_attached(control, tensor)) {
      control.attached.emplace_back(tensor.getIntrusivePtr());
    }
  }
}

at::Tensor as_column(const at::Tensor& flags, const at::Tensor& rows) {
  at::DimVector sizes(rows.dim(), 1);
  sizes[0] = flags.size(0);
  return flags.view(sizes);
}

at::Tensor identity_remap(const at::Tensor& rows) {
  const c10::InferenceMode writable_later(false);
  return at::arange(1, rows.size(0) + 1, rows.options().dtype(at::kLong));
}

// These three need the control block's training mutex.

// For the training thread: applies to the gradient what other threads have done to the rows.
void catch_up_gradient(ControlBlock& control, const at::Tensor& parameter) {
  TrackedGradient& known = control.gradients[parameter.unsafeGetTensorImpl()];
  const at::Tensor& grad = parameter.grad();
  const at::NoGradGuard no_grad;
  const bool is_known =
      grad.defined() && known.last_seen._unsafe_get_target() == grad.unsafeGetTensorImpl();
  if (is_known && known.remap.defined()) {
    grad.set_(apply_remap(known.remap, grad));
  } else if (grad.defined() && grad.size(0) != parameter.size(0)) {
    grad.set_(with_rows(grad, parameter.size(0)));
  }
  known = {WeakTensor(grad.getIntrusivePtr()), {}};
}

void set_trainer(ControlBlock& control, const at::Tensor& parameter, uint64_t thread) {
  control.trainer = thread;
  catch_up_gradient(control, parameter);
}

// What must move or be zeroed with the parameter's rows: its gradient if this thread may touch
// that, and otherwise a remap for the training thread to apply. It may be undefined.
at::Tensor gradient_or_remap(ControlBlock& control, const at::Tensor& parameter) {
  if (control.trainer == 0 || control.trainer == at::RecordFunction::currentThreadId()) {
    catch_up_gradient(control, parameter);
    return parameter.grad();
  }
  TrackedGradient& known = control.gradients[parameter.unsafeGetTensorImpl()];
  if (!known.remap.defined()) known.remap = identity_remap(parameter);
  return known.remap;
}

}  // namespace

std::vector<at::Tensor> with_training_state(const ArgumentChecker& check, const State& state,
                                            at::TensorList storage) {
  std::vector<at::Tensor> all = storage.vec();
  ControlBlock* const control = state.guard.control();
  if (!control) return all;
  for (const at::Tensor& rows : storage) {
    if (!rows.is_leaf()) continue;
    state.guard.register_parameter(rows);
    const std::scoped_lock lock(control->training_mutex);
    const at::Tensor grad = rows.requires_grad() ? gradient_or_remap(*control, rows) : rows.grad();
    if (grad.defined()) all.push_back(grad);
  }
  check_storage(check, state, at::TensorList(all).slice(storage.size()));
  for (const WeakTensor& known : control->attached) {
    const at::Tensor tensor(known.lock());
    if (tensor.defined() && has_a_row_for_each(tensor, state.keys)) all.push_back(tensor);
  }
  if (!state.guard.is_captured()) {
    control->captured.clear();
  } else if (!may_synchronize(state.keys.device())) {
    for (size_t i = storage.size(); i < all.size(); ++i) {
      control->captured.push_back(all[i].storage());
    }
  }
  return all;
}

void before_eviction(const State& state) {
  ControlBlock* const control = state.guard.control();
  if (!control || !control->pending_remap.defined()) return;
  if (control->pending_remap.use_count() == 1) return;  // No pending backward pass holds it.
  control->pending_remap.set_(identity_remap(state.keys));
  attach(*control, state.keys, std::exchange(control->pending_remap, {}));
}

at::Tensor remap_from_now(ControlBlock& control, const at::Tensor& keys) {
  const std::scoped_lock lock(control.training_mutex);
  if (!control.pending_remap.defined()) control.pending_remap = allocate({0}, at::kLong, keys);
  return control.pending_remap;
}

at::Tensor apply_remap(const at::Tensor& remap, const at::Tensor& rows) {
  if (remap.is_cuda()) {  // Another stream may have allocated it.
    remap.record_stream(c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(remap.device()));
  }
  const at::Tensor sources = remap.clamp(1, rows.size(0));
  return rows.index_select(0, sources.sub(1)).masked_fill(as_column(sources.ne(remap), rows), 0);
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
  if (!guard.control() || !node || !rows.requires_grad() || !rows.is_leaf()) return;
  // On CUDA this runs on autograd's own thread, while the training thread waits for it.
  const auto train = [control = guard.control()->shared_from_this(), rows,
                      thread = node->thread_id()] {
    const std::scoped_lock lock(control->training_mutex);
    set_trainer(*control, rows, thread);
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
  if (guard.control()) attach(*guard.control(), rows, state);
}

at::Tensor step_begins(const at::Tensor& parameter, at::TensorList state) {
  const Guard guard(parameter, Access::kWrite);
  for (const at::Tensor& tensor : state) {
    // A fused optimizer would not notice, and would write past the end.
    TORCH_CHECK(tensor.size(0) == parameter.size(0), "sceneops: the optimizer's state has ",
                tensor.size(0), " rows, but the map's capacity is ", parameter.size(0),
                ". Load the optimizer before the map grows, and with the map's own checkpoint");
  }
  if (ControlBlock* const control = guard.control()) {
    attach(*control, parameter, state);
    const std::scoped_lock lock(control->training_mutex);
    set_trainer(*control, parameter, at::RecordFunction::currentThreadId());
  }
  static bool nothing = false;
  return at::from_blob(
      &nothing, {0}, [lease = guard.lease()](void*) {}, at::kBool);
}

}  // namespace sceneops::hash_ops
