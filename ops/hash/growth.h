// The operators that resize a map and its rows in place, for any device.

#pragma once

#include "ops/hash/hash.h"

namespace sceneops::hash_ops::growth {

using Part = const at::Tensor&;

HashInsertion insert(Part slots, Part keys, Part live, Part heap, Part meta,
                     const at::Tensor& query, at::TensorList values, at::TensorList storage,
                     double deviation, bool is_checked);
at::Tensor reserve(Part slots, Part keys, Part live, Part heap, Part meta, int64_t capacity,
                   at::TensorList storage, double deviation);
at::Tensor resize(Part slots, Part keys, Part live, Part heap, Part meta, int64_t capacity,
                  at::TensorList storage, at::TensorList old_values, at::TensorList new_values,
                  double deviation);
at::Tensor assign(Part slots, Part keys, Part live, Part heap, Part meta, at::TensorList storage,
                  at::TensorList source);

}  // namespace sceneops::hash_ops::growth
