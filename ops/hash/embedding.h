// The lookup that has a gradient, for any device.

#pragma once

#include "ops/hash/hash.h"

namespace sceneops::hash_ops {

at::Tensor embedding(const at::Tensor& weight, const at::Tensor& slots, const at::Tensor& keys,
                     const at::Tensor& meta, const at::Tensor& query);

// For compiled graphs, which cannot follow rows that move. It takes the weight so that they save
// it, and autograd then raises if a key has been erased since the forward pass.
at::Tensor embedding_backward(const at::Tensor& grad, const at::Tensor& index,
                              const at::Tensor& found, const at::Tensor& weight);

}  // namespace sceneops::hash_ops
