// Keeps training right while keys come and go. A parameter with a row for each index has a gradient
// and optimizer state, which must move or be zeroed with its rows.

#pragma once

#include "ops/common/torch/autograd.h"
#include "ops/hash/checks.h"

namespace sceneops {

// For compiled graphs, which cannot follow rows that move. It takes the weight so that they save
// it, and autograd then raises if a key has been erased since the forward pass.
at::Tensor _hash_embedding_backward(const at::Tensor& grad, const at::Tensor& index,
                                    const at::Tensor& found, const at::Tensor& weight);

namespace hash_ops {

// `storage`, followed by its gradients, optimizer state and remaps. It needs a guard that writes.
std::vector<at::Tensor> with_training_state(const ArgumentChecker& check, const State& state,
                                            at::TensorList storage);

// A call that erases keys or renumbers them starts with this, for the pending backward passes.
void before_eviction(const State& state);

// A remap (see guard.h) from the present indices. It stays empty until the next eviction.
at::Tensor remap_from_now(ControlBlock& control, const at::Tensor& keys);
// `rows`, which has the remap's earlier numbering, in the present one. New keys get zeros.
at::Tensor apply_remap(const at::Tensor& remap, const at::Tensor& rows);

// A copy, cut or padded with zeros to so many rows.
at::Tensor with_rows(const at::Tensor& rows, int64_t count);

// A backward pass calls this, under a guard, before it makes a gradient for these rows. It leases
// the map until the pass ends.
void backward_begins(const Guard& guard, const at::Tensor& rows);

// Makes an optimizer's state move with `rows`, which are the map's keys or one of its parameters.
void attach_optimizer_state(const at::Tensor& rows, at::TensorList state);
// The same before a step. The result is empty, and leases the map while it lives.
at::Tensor step_begins(const at::Tensor& parameter, at::TensorList state);

// Takes a gradient from the rows that a forward pass read to those that their keys have by the
// backward pass, whatever was inserted, erased or resized between.
class PendingRows {
 public:
  // In the forward pass. save_for_backward would refuse these once their versions have changed.
  static void save(Context* ctx, const Guard& guard, const at::Tensor& keys,
                   const at::Tensor& rows) {
    const at::Tensor remap =
        guard.control() ? remap_from_now(*guard.control(), keys) : at::Tensor();
    ctx->saved_data["rows"] = std::tuple(keys, rows, remap);
    ctx->saved_data["rows_count"] = rows.sym_size(0);
  }

  // In the backward pass, once it has its saved tensors.
  explicit PendingRows(Context* ctx)
      : guard_(saved(ctx, 0)),
        rows_(saved(ctx, 1)),
        count_(ctx->saved_data["rows_count"].toSymInt()),
        remap_(saved(ctx, 2)) {
    if (!guard_.control()) return;
    backward_begins(guard_, rows_);
    // Released when autograd releases the saved tensors.
    if (!torch::autograd::get_current_graph_task_keep_graph()) {
      ctx->saved_data["rows"] = c10::IValue();
    }
  }

  const at::Tensor& rows() const { return rows_; }
  bool have_moved() const { return remap_.defined() && remap_.numel() > 0; }
  // The number of rows to compute the gradient in, by the forward pass's indices.
  c10::SymInt count() const { return have_moved() ? count_ : rows_.sym_size(0); }

  // From the forward pass's indices to the present ones.
  at::Tensor remap_gradient(const at::Tensor& grad) const {
    return have_moved() && grad.defined() ? apply_remap(remap_, grad) : grad;
  }

 private:
  static at::Tensor saved(Context* ctx, size_t i) {
    return ctx->saved_data["rows"].toTupleRef().elements().at(i).toTensor();
  }

  Guard guard_;
  at::Tensor rows_;
  c10::SymInt count_;
  at::Tensor remap_;
};

}  // namespace hash_ops
}  // namespace sceneops
