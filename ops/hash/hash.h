// A hash map from integer rows to indices in [0, C), whose whole state is five tensors:
//
//   slots  int32 (S, W)            the table; where a key lies in it is unspecified
//   keys   int32 or int64 (C, D)   the key of each index, or zeros
//   live   bool (C)                whether an index is in use
//   heap   int32 (C)               from position `size` on, the free indices, next to be used first
//   meta   int64 (5)               format version, size, tombstones, max probes, failed inserts
//
// Indices are the same on every run and device. ASHEngine, in engine.h, owns such a state.
//
// Any threads and streams may share a map: each call is atomic, and those that only read run side
// by side. `storage` is a list of (C, ...) tensors with a row for each index. Where one is a
// parameter, whatever moves or zeros its rows does the same to its gradient's.
//
// A query is (N, D). If its dtype is not the keys', it is converted, and the call waits for the
// device so that it can raise if a key does not fit. While a CUDA graph is being captured nothing
// waits: such a key is then a miss, and fails an insert.

#pragma once

#include <ATen/core/Tensor.h>

#include <tuple>
#include <vector>

#include "../common/export.h"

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
// One of the two above, and each key's row of every tensor in `storage`.
using HashEntries = std::tuple<at::Tensor, at::Tensor, std::vector<at::Tensor>>;

SCENEOPS_API HashState hash_create(int64_t dim, int64_t capacity, at::ScalarType dtype,
                                   c10::Device device);

SCENEOPS_API HashLookup hash_find(const at::Tensor& slots, const at::Tensor& keys,
                                  const at::Tensor& meta, const at::Tensor& query);

// Also each key's row of `storage`, or zeros at a miss. The rows have no gradient.
SCENEOPS_API HashEntries hash_lookup(const at::Tensor& slots, const at::Tensor& keys,
                                     const at::Tensor& meta, const at::Tensor& query,
                                     at::TensorList storage);

// The same for one floating tensor, with a gradient.
SCENEOPS_API at::Tensor hash_embedding(const at::Tensor& weight, const at::Tensor& slots,
                                       const at::Tensor& keys, const at::Tensor& meta,
                                       const at::Tensor& query);

// Copies of these tensors of the map that has these keys, all taken under one lock.
SCENEOPS_API std::vector<at::Tensor> hash_copy(const at::Tensor& keys, at::TensorList tensors);

// New keys take free indices in order of first occurrence. If they do not all fit, none is
// inserted. With `check` the call waits for the device and raises. Without, or in a CUDA graph, it
// gives zeros and counts a failed insert in `meta`. If a graph's replay of an insert with `check`
// fails, the next call that searches the map raises, once.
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

// The index that each row freed. Of a repeated key, only the first occurrence frees one.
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

// Also zeros `storage`.
SCENEOPS_API void hash_clear_values_(const at::Tensor& slots, const at::Tensor& keys,
                                     const at::Tensor& live, const at::Tensor& heap,
                                     const at::Tensor& meta, at::TensorList storage);

// All that follow wait for the device.

// The next four may resize the state and `storage` in place: each tensor keeps its identity, and
// gets other memory. New rows are drawn from N(0, deviation^2). They raise, with nothing changed,
// if a CUDA graph or DistributedDataParallel refers to the old memory. They cannot be compiled.

// hash_insert_values_, or with no `values` hash_insert_, after growing as hash_capacity_for says.
SCENEOPS_API HashInsertion hash_insert_growing_(const at::Tensor& slots, const at::Tensor& keys,
                                                const at::Tensor& live, const at::Tensor& heap,
                                                const at::Tensor& meta, const at::Tensor& query,
                                                at::TensorList values, at::TensorList storage,
                                                double deviation = 0.0, bool check = true);

// Raises the capacity to at least this, and indices stay. Returns it, as an int64 CPU scalar.
SCENEOPS_API at::Tensor hash_reserve_(const at::Tensor& slots, const at::Tensor& keys,
                                      const at::Tensor& live, const at::Tensor& heap,
                                      const at::Tensor& meta, int64_t capacity,
                                      at::TensorList storage, double deviation = 0.0);

// Indices become 0 to size - 1 in their old order, and rows move with their keys. So do those of
// `old_values`, to `new_values`, which already have the new capacity. Returns the capacity.
SCENEOPS_API at::Tensor hash_resize_(const at::Tensor& slots, const at::Tensor& keys,
                                     const at::Tensor& live, const at::Tensor& heap,
                                     const at::Tensor& meta, int64_t capacity,
                                     at::TensorList storage, at::TensorList old_values,
                                     at::TensorList new_values, double deviation = 0.0);

// Copies another map's five tensors, followed by one for each of `storage`, into this one. With an
// equal capacity the memory stays. Returns the capacity.
SCENEOPS_API at::Tensor hash_assign_(const at::Tensor& slots, const at::Tensor& keys,
                                     const at::Tensor& live, const at::Tensor& heap,
                                     const at::Tensor& meta, at::TensorList storage,
                                     at::TensorList source);

SCENEOPS_API HashItems hash_items(const at::Tensor& keys, const at::Tensor& live);

SCENEOPS_API HashEntries hash_entries(const at::Tensor& keys, const at::Tensor& live,
                                      at::TensorList storage);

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

// To and from the compact form, which is the same on every run and device. Unpacking checks
// every value, and gives keys of `dtype`.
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
