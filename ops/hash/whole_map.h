// The operators on a whole map. They are made of torch's and of find and insert, for any device.

#pragma once

#include "ops/hash/checks.h"
#include "ops/hash/hash.h"

namespace sceneops::hash_ops::whole_map {

using Part = const at::Tensor&;

HashState create(int64_t dim, int64_t capacity, at::ScalarType dtype, c10::Device device);
void clear(Part slots, Part keys, Part live, Part heap, Part meta);
void clear_values(Part slots, Part keys, Part live, Part heap, Part meta, at::TensorList storage);
HashItems items(Part keys, Part live);
HashEntries entries(Part keys, Part live, at::TensorList storage);
std::vector<at::Tensor> copy(Part keys, at::TensorList tensors);
at::Tensor counts(Part keys, Part meta);
at::Tensor capacity_for(Part slots, Part keys, Part meta, const at::Tensor& query);
HashState resize(Part keys, Part live, Part heap, Part meta, int64_t capacity, bool compact);
std::vector<at::Tensor> compact_values(Part keys, Part live, int64_t capacity,
                                       at::TensorList storage, at::TensorList new_storage);
HashCheckpoint pack(Part keys, Part live, Part heap, Part meta);
HashState unpack(Part heap, Part keys, Part indices, Part size, at::ScalarType dtype);
at::Tensor verify(Part slots, Part keys, Part live, Part heap, Part meta);

// The distinct rows, in order of first occurrence.
at::Tensor distinct(const at::Tensor& rows, at::ScalarType dtype);
// What capacity_for gives.
int64_t capacity_needed(const ArgumentChecker& check, const State& state, const at::Tensor& query);
// The number of distinct rows that the map lacks.
int64_t count_new(Part slots, Part keys, Part meta, const at::Tensor& query);

}  // namespace sceneops::hash_ops::whole_map
