// A hash map from integer rows to indices in [0, C), whose whole state is five tensors:
//
//   slots  int32 (S, W)            the table; where a key lies in it is unspecified
//   keys   int32 or int64 (C, D)   the key of each index, or zeros
//   live   bool (C)                whether an index is in use
//   heap   int32 (C)               from position `size` on, the free indices, next to be used first
//   meta   int64 (5)               format version, size, tombstones, reach, failed inserts
//
// Indices are the same on every run and device. Any number of finds may run at once; a mutation
// needs the map to itself. ASHEngine, in engine.h, owns such a state.
//
// A query is (N, D). Another dtype than the keys' is converted, which waits for the device to raise
// if a key does not fit. While a CUDA graph is captured, nothing waits: such a key is then a miss,
// and fails an insert.

#pragma once

#include <ATen/core/Tensor.h>

#include <tuple>

#include "ops/common/export.h"

namespace sceneops {

// slots, keys, live, heap, meta
using HashState = std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor, at::Tensor>;
// torch-ash's _heap, _keys, _indices and _size.
using HashCheckpoint = std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor>;
// An int64 index and a bool for each row of a query. Where the bool is false, the index is 0.
using HashLookup = std::tuple<at::Tensor, at::Tensor>;
// Each row's index, whether the row made a new entry, and one bool: whether the insert succeeded.
using HashInsertion = std::tuple<at::Tensor, at::Tensor, at::Tensor>;
// (size, D) keys and their int64 indices, ascending.
using HashItems = std::tuple<at::Tensor, at::Tensor>;

SCENEOPS_API HashState hash_create(int64_t dim, int64_t capacity, at::ScalarType dtype,
                                   c10::Device device);

SCENEOPS_API HashLookup hash_find(const at::Tensor& slots, const at::Tensor& keys,
                                  const at::Tensor& meta, const at::Tensor& query);

// New keys take free indices in order of first occurrence. If they do not all fit, none is
// inserted. With `check` that waits for the device and raises. Without, or while a CUDA graph is
// captured, it gives zeros and counts a failed insert in `meta`.
SCENEOPS_API HashInsertion hash_insert_(const at::Tensor& slots, const at::Tensor& keys,
                                        const at::Tensor& live, const at::Tensor& heap,
                                        const at::Tensor& meta, const at::Tensor& query,
                                        bool check = true);

// Also copies each new key's row of (N, ...) `values` to its index in contiguous (C, ...)
// `storage`.
SCENEOPS_API HashInsertion hash_insert_values_(const at::Tensor& slots, const at::Tensor& keys,
                                               const at::Tensor& live, const at::Tensor& heap,
                                               const at::Tensor& meta, const at::Tensor& query,
                                               at::TensorList values, at::TensorList storage,
                                               bool check = true);

// The index that each row freed. Of repeats, the first does.
SCENEOPS_API HashLookup hash_erase_(const at::Tensor& slots, const at::Tensor& keys,
                                    const at::Tensor& live, const at::Tensor& heap,
                                    const at::Tensor& meta, const at::Tensor& query);

// Also zeros the freed rows of contiguous (C, ...) `storage`.
SCENEOPS_API HashLookup hash_erase_values_(const at::Tensor& slots, const at::Tensor& keys,
                                           const at::Tensor& live, const at::Tensor& heap,
                                           const at::Tensor& meta, const at::Tensor& query,
                                           at::TensorList storage);

SCENEOPS_API void hash_clear_(const at::Tensor& slots, const at::Tensor& keys,
                              const at::Tensor& live, const at::Tensor& heap,
                              const at::Tensor& meta);

// All that follow wait for the device.

SCENEOPS_API HashItems hash_items(const at::Tensor& keys, const at::Tensor& live);

// The size and the number of failed inserts, as int64 (2).
SCENEOPS_API at::Tensor hash_counts(const at::Tensor& keys, const at::Tensor& meta);

// The capacity to grow to before inserting the query, as an int64 scalar: the present one if that
// is enough, and else at least twice as much.
SCENEOPS_API at::Tensor hash_capacity_for(const at::Tensor& slots, const at::Tensor& keys,
                                          const at::Tensor& meta, const at::Tensor& query);

// A new state. With `compact`, indices become 0 to size - 1 in their old order. Without, they stay,
// and the capacity must not fall.
SCENEOPS_API HashState hash_resize(const at::Tensor& keys, const at::Tensor& live,
                                   const at::Tensor& heap, const at::Tensor& meta, int64_t capacity,
                                   bool compact = true);

// Copies of `new_storage`, with each key's row of `storage` at its index after a compacting resize
// to `capacity`.
SCENEOPS_API std::vector<at::Tensor> hash_compact_values(const at::Tensor& keys,
                                                         const at::Tensor& live, int64_t capacity,
                                                         at::TensorList storage,
                                                         at::TensorList new_storage);

// To and from the form that checkpoints hold, which is the same on every run and device. Unpacking
// checks every value, and gives keys of `dtype`.
SCENEOPS_API HashCheckpoint hash_pack(const at::Tensor& keys, const at::Tensor& live,
                                      const at::Tensor& heap, const at::Tensor& meta);
SCENEOPS_API HashState hash_unpack(const at::Tensor& heap, const at::Tensor& keys,
                                   const at::Tensor& indices, const at::Tensor& size,
                                   at::ScalarType dtype);

// Raises unless the five tensors agree in every value. Returns the size, as an int64 scalar.
SCENEOPS_API at::Tensor hash_verify(const at::Tensor& slots, const at::Tensor& keys,
                                    const at::Tensor& live, const at::Tensor& heap,
                                    const at::Tensor& meta);

}  // namespace sceneops
