// The public functions go through the dispatcher, so C++ callers get tracing.

#include "ops/hash/hash.h"

#include "ops/common/find_operator.h"

namespace sceneops {

HashState hash_create(int64_t dim, int64_t capacity, at::ScalarType dtype, c10::Device device) {
  static const auto op = find_operator("sceneops::hash_create", hash_create);
  return op.call(dim, capacity, dtype, device);
}

HashLookup hash_find(const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& meta,
                     const at::Tensor& query) {
  static const auto op = find_operator("sceneops::hash_find", hash_find);
  return op.call(slots, keys, meta, query);
}

HashEntries hash_lookup(const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& meta,
                        const at::Tensor& query, at::TensorList storage) {
  static const auto op = find_operator("sceneops::hash_lookup", hash_lookup);
  return op.call(slots, keys, meta, query, storage);
}

at::Tensor hash_embedding(const at::Tensor& weight, const at::Tensor& slots, const at::Tensor& keys,
                          const at::Tensor& meta, const at::Tensor& query) {
  static const auto op = find_operator("sceneops::hash_embedding", hash_embedding);
  return op.call(weight, slots, keys, meta, query);
}

std::vector<at::Tensor> hash_copy(const at::Tensor& keys, at::TensorList tensors) {
  static const auto op = find_operator("sceneops::hash_copy", hash_copy);
  return op.call(keys, tensors);
}

HashInsertion hash_insert_(const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& live,
                           const at::Tensor& heap, const at::Tensor& meta, const at::Tensor& query,
                           bool check) {
  static const auto op = find_operator("sceneops::hash_insert_", hash_insert_);
  return op.call(slots, keys, live, heap, meta, query, check);
}

HashInsertion hash_insert_values_(const at::Tensor& slots, const at::Tensor& keys,
                                  const at::Tensor& live, const at::Tensor& heap,
                                  const at::Tensor& meta, const at::Tensor& query,
                                  at::TensorList values, at::TensorList storage, bool check) {
  static const auto op = find_operator("sceneops::hash_insert_values_", hash_insert_values_);
  return op.call(slots, keys, live, heap, meta, query, values, storage, check);
}

HashLookup hash_erase_(const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& live,
                       const at::Tensor& heap, const at::Tensor& meta, const at::Tensor& query) {
  static const auto op = find_operator("sceneops::hash_erase_", hash_erase_);
  return op.call(slots, keys, live, heap, meta, query);
}

HashLookup hash_erase_values_(const at::Tensor& slots, const at::Tensor& keys,
                              const at::Tensor& live, const at::Tensor& heap,
                              const at::Tensor& meta, const at::Tensor& query,
                              at::TensorList storage) {
  static const auto op = find_operator("sceneops::hash_erase_values_", hash_erase_values_);
  return op.call(slots, keys, live, heap, meta, query, storage);
}

void hash_clear_(const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& live,
                 const at::Tensor& heap, const at::Tensor& meta) {
  static const auto op = find_operator("sceneops::hash_clear_", hash_clear_);
  op.call(slots, keys, live, heap, meta);
}

void hash_clear_values_(const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& live,
                        const at::Tensor& heap, const at::Tensor& meta, at::TensorList storage) {
  static const auto op = find_operator("sceneops::hash_clear_values_", hash_clear_values_);
  op.call(slots, keys, live, heap, meta, storage);
}

HashInsertion hash_insert_growing_(const at::Tensor& slots, const at::Tensor& keys,
                                   const at::Tensor& live, const at::Tensor& heap,
                                   const at::Tensor& meta, const at::Tensor& query,
                                   at::TensorList values, at::TensorList storage, double deviation,
                                   bool check) {
  static const auto op = find_operator("sceneops::hash_insert_growing_", hash_insert_growing_);
  return op.call(slots, keys, live, heap, meta, query, values, storage, deviation, check);
}

at::Tensor hash_reserve_(const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& live,
                         const at::Tensor& heap, const at::Tensor& meta, int64_t capacity,
                         at::TensorList storage, double deviation) {
  static const auto op = find_operator("sceneops::hash_reserve_", hash_reserve_);
  return op.call(slots, keys, live, heap, meta, capacity, storage, deviation);
}

at::Tensor hash_resize_(const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& live,
                        const at::Tensor& heap, const at::Tensor& meta, int64_t capacity,
                        at::TensorList storage, at::TensorList old_values,
                        at::TensorList new_values, double deviation) {
  static const auto op = find_operator("sceneops::hash_resize_", hash_resize_);
  return op.call(slots, keys, live, heap, meta, capacity, storage, old_values, new_values,
                 deviation);
}

at::Tensor hash_assign_(const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& live,
                        const at::Tensor& heap, const at::Tensor& meta, at::TensorList storage,
                        at::TensorList source) {
  static const auto op = find_operator("sceneops::hash_assign_", hash_assign_);
  return op.call(slots, keys, live, heap, meta, storage, source);
}

HashItems hash_items(const at::Tensor& keys, const at::Tensor& live) {
  static const auto op = find_operator("sceneops::hash_items", hash_items);
  return op.call(keys, live);
}

HashEntries hash_entries(const at::Tensor& keys, const at::Tensor& live, at::TensorList storage) {
  static const auto op = find_operator("sceneops::hash_entries", hash_entries);
  return op.call(keys, live, storage);
}

at::Tensor hash_counts(const at::Tensor& keys, const at::Tensor& meta) {
  static const auto op = find_operator("sceneops::hash_counts", hash_counts);
  return op.call(keys, meta);
}

at::Tensor hash_capacity_for(const at::Tensor& slots, const at::Tensor& keys,
                             const at::Tensor& meta, const at::Tensor& query) {
  static const auto op = find_operator("sceneops::hash_capacity_for", hash_capacity_for);
  return op.call(slots, keys, meta, query);
}

HashState hash_resize(const at::Tensor& keys, const at::Tensor& live, const at::Tensor& heap,
                      const at::Tensor& meta, int64_t capacity, bool compact) {
  static const auto op = find_operator("sceneops::hash_resize", hash_resize);
  return op.call(keys, live, heap, meta, capacity, compact);
}

std::vector<at::Tensor> hash_compact_values(const at::Tensor& keys, const at::Tensor& live,
                                            int64_t capacity, at::TensorList storage,
                                            at::TensorList new_storage) {
  static const auto op = find_operator("sceneops::hash_compact_values", hash_compact_values);
  return op.call(keys, live, capacity, storage, new_storage);
}

HashCheckpoint hash_pack(const at::Tensor& keys, const at::Tensor& live, const at::Tensor& heap,
                         const at::Tensor& meta) {
  static const auto op = find_operator("sceneops::hash_pack", hash_pack);
  return op.call(keys, live, heap, meta);
}

HashState hash_unpack(const at::Tensor& heap, const at::Tensor& keys, const at::Tensor& indices,
                      const at::Tensor& size, at::ScalarType dtype) {
  static const auto op = find_operator("sceneops::hash_unpack", hash_unpack);
  return op.call(heap, keys, indices, size, dtype);
}

at::Tensor hash_verify(const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& live,
                       const at::Tensor& heap, const at::Tensor& meta) {
  static const auto op = find_operator("sceneops::hash_verify", hash_verify);
  return op.call(slots, keys, live, heap, meta);
}

}  // namespace sceneops
