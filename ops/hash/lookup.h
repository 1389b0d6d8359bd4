// Finding keys and reading their rows as one step, for any device.

#pragma once

#include "ops/hash/hash.h"

namespace sceneops::hash_ops {

HashEntries lookup(const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& meta,
                   const at::Tensor& query, at::TensorList storage);
at::Tensor embedding(const at::Tensor& weight, const at::Tensor& slots, const at::Tensor& keys,
                     const at::Tensor& meta, const at::Tensor& query);

}  // namespace sceneops::hash_ops
