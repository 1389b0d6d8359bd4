// What training keeps beside a parameter that has a row for each index: its gradient, and the state
// of its optimizers. These must go wherever the rows go.

#pragma once

#include "ops/hash/checks.h"

namespace sceneops::hash_ops {

// What a call needs in order to zero rows of this storage.
Access access_to_erase(at::TensorList storage);

// `storage`, followed by its training state. It needs a guard that writes.
std::vector<at::Tensor> with_training_state(const ArgumentChecker& check, const State& state,
                                            at::TensorList storage);

// A call that takes rows from their keys, by erasing or renumbering, starts with this.
void announce_eviction(const State& state);

// Origins that stay empty until the next eviction.
at::Tensor origins_from_now(Ledger& ledger, const at::Tensor& keys);
// Each index's row of a tensor that has the earlier numbering, or zeros.
at::Tensor rows_from(const at::Tensor& origins, const at::Tensor& rows);

// A copy, cut or padded with zeros to so many rows.
at::Tensor with_rows(const at::Tensor& rows, int64_t count);

// A backward pass calls this, under a guard, before it makes a gradient for these rows. It leases
// the map until the pass ends.
void backward_begins(const Guard& guard, const at::Tensor& rows);

// Makes an optimizer's state move with `rows`, which are the map's keys or a covered parameter.
void attach_optimizer_state(const at::Tensor& rows, at::TensorList state);
// The same before a step. The result is empty, and leases the map while it lives.
at::Tensor step_begins(const at::Tensor& parameter, at::TensorList state);

}  // namespace sceneops::hash_ops
