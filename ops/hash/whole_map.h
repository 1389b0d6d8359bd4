// Takes a map apart and builds a new one, from torch's operators and find and insert.

#pragma once

#include "ops/hash/checks.h"
#include "ops/hash/hash.h"

namespace sceneops::hash_ops::whole_map {

// hash_create, without the dispatcher.
HashState create(int64_t dim, int64_t capacity, at::ScalarType dtype, c10::Device device);

// All that a map holds, apart from where its keys lie in the table.
struct Contents {
  at::Tensor keys;   // The live ones.
  at::Tensor order;  // Every index: those of `keys`, and then the free ones, next to be used first.
};

void require_permutation(const ArgumentChecker& check, const at::Tensor& order);
Contents contents_of(const ArgumentChecker& check, const State& state);
// A new map. With an undefined `order`, the keys get the indices 0, 1, 2 and so on.
HashState rebuilt(const ArgumentChecker& check, const Contents& contents, int64_t capacity,
                  at::ScalarType dtype);

// The distinct rows, in order of first occurrence.
at::Tensor distinct(const at::Tensor& rows, at::ScalarType dtype);
// The number of distinct rows of the query that the map lacks.
int64_t count_new(const State& state, const at::Tensor& query);

}  // namespace sceneops::hash_ops::whole_map
