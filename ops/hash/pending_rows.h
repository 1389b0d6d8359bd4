// Takes a gradient from the rows that a forward pass read to those that their keys have by the
// backward pass, whatever was inserted, erased or resized between.

#pragma once

#include <torch/csrc/autograd/custom_function.h>

#include "ops/hash/rows.h"

namespace sceneops::hash_ops {

class PendingRows {
 public:
  // In the forward pass. These are apart from the saved tensors, whose versions must not change.
  static void save(torch::autograd::AutogradContext* ctx, const at::Tensor& keys,
                   const at::Tensor& rows) {
    const Guard guard(keys);
    ctx->saved_data["rows_keys"] = keys;
    ctx->saved_data["rows"] = rows;
    ctx->saved_data["rows_count"] = rows.sym_size(0);
    if (guard.ledger()) ctx->saved_data["rows_origins"] = origins_from_now(*guard.ledger(), keys);
  }

  // In the backward pass, once it has its saved tensors.
  explicit PendingRows(torch::autograd::AutogradContext* ctx)
      : guard_(ctx->saved_data["rows_keys"].toTensor()),
        rows_(ctx->saved_data["rows"].toTensor()),
        count_(ctx->saved_data["rows_count"].toSymInt()) {
    if (!guard_.ledger()) return;
    origins_ = ctx->saved_data["rows_origins"].toTensor();
    backward_begins(guard_, rows_);
    // As autograd frees the saved tensors.
    if (!torch::autograd::get_current_graph_task_keep_graph()) {
      ctx->saved_data["rows"] = ctx->saved_data["rows_origins"] = c10::IValue();
    }
  }

  const at::Tensor& rows() const { return rows_; }
  bool have_moved() const { return origins_.defined() && origins_.numel() > 0; }
  // The number of rows to compute the gradient in, by the forward pass's indices.
  c10::SymInt count() const { return have_moved() ? count_ : rows_.sym_size(0); }

  at::Tensor deliver(const at::Tensor& grad) const {
    return have_moved() && grad.defined() ? rows_from(origins_, grad) : grad;
  }

 private:
  Guard guard_;
  at::Tensor rows_;
  c10::SymInt count_;
  at::Tensor origins_;
};

}  // namespace sceneops::hash_ops
