// The lookup that has a gradient, for any device.

#pragma once

#include "ops/hash/hash.h"

namespace sceneops::hash_ops {

at::Tensor embedding(const at::Tensor& weight, const at::Tensor& slots, const at::Tensor& keys,
                     const at::Tensor& meta, const at::Tensor& query);

}  // namespace sceneops::hash_ops
