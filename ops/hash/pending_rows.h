// Takes a gradient from the rows that a forward pass read to those that their keys have by the
// backward pass, whatever was inserted, erased or resized between.

#pragma once

#include <torch/csrc/autograd/custom_function.h>

#include "ops/hash/rows.h"

namespace sceneops::hash_ops {

class PendingRows {
 public:
  // In the forward pass. These are apart from the saved tensors, whose versions must not change.
  static void save(torch::autograd::AutogradContext* ctx, const Guard& guard,
                   const at::Tensor& keys, const at::Tensor& rows) {
    const at::Tensor origins =
        guard.ledger() ? origins_from_now(*guard.ledger(), keys) : at::Tensor();
    ctx->saved_data["rows"] = std::tuple(keys, rows, origins);
    ctx->saved_data["rows_count"] = rows.sym_size(0);
  }

  // In the backward pass, once it has its saved tensors.
  explicit PendingRows(torch::autograd::AutogradContext* ctx)
      : guard_(saved(ctx, 0)),
        rows_(saved(ctx, 1)),
        count_(ctx->saved_data["rows_count"].toSymInt()),
        origins_(saved(ctx, 2)) {
    if (!guard_.ledger()) return;
    backward_begins(guard_, rows_);
    // As autograd frees the saved tensors.
    if (!torch::autograd::get_current_graph_task_keep_graph())
      ctx->saved_data["rows"] = c10::IValue();
  }

  const at::Tensor& rows() const { return rows_; }
  bool have_moved() const { return origins_.defined() && origins_.numel() > 0; }
  // The number of rows to compute the gradient in, by the forward pass's indices.
  c10::SymInt count() const { return have_moved() ? count_ : rows_.sym_size(0); }

  at::Tensor copy_back(const at::Tensor& grad) const {
    return have_moved() && grad.defined() ? rows_from(origins_, grad) : grad;
  }

 private:
  static at::Tensor saved(torch::autograd::AutogradContext* ctx, size_t place) {
    return ctx->saved_data["rows"].toTupleRef().elements().at(place).toTensor();
  }

  Guard guard_;
  at::Tensor rows_;
  c10::SymInt count_;
  at::Tensor origins_;
};

}  // namespace sceneops::hash_ops
