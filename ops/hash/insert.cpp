// hash_insert_, and hash_insert_values_, which also scatters each new key's rows. An insert that
// fails leaves the map as it was. growth.cpp has the one that enlarges the map first.

#include <algorithm>

#include "ops/common/torch/launch.h"
#include "ops/common/torch/operator.h"
#include "ops/hash/batch.h"
#include "ops/hash/hash.h"
#include "ops/hash/whole_map.h"

namespace sceneops {
namespace hash_ops {
namespace {

// Contiguous values, none of which shares memory with the storage.
std::vector<at::Tensor> unaliased(at::TensorList values, at::TensorList storage) {
  std::vector<at::Tensor> sources;
  for (const at::Tensor& given : values) {
    const bool is_shared = std::ranges::any_of(
        storage, [&](const at::Tensor& rows) { return given.is_alias_of(rows); });
    sources.push_back(is_shared ? given.clone(at::MemoryFormat::Contiguous) : given.contiguous());
  }
  return sources;
}

void raise_failed_insert(const ArgumentChecker& check, const State& state, const at::Tensor& query,
                         InsertStatus status) {
  const int64_t size = checked_meta(check, state).size;
  require_intact(check, status == InsertStatus::kDoesNotFit,
                 "its table or its free indices are damaged");
  const int64_t need = size + whole_map::count_new(state, query);
  TORCH_CHECK(false, "sceneops::", check.operator_name(), ": the map has capacity ",
              state.keys.size(0), ", but this insert needs ", need, " (", size, " keys held and ",
              need - size, " new). Nothing was inserted: resize the map, or let it grow");
}

HashInsertion insert_into(const ArgumentChecker& check, const State& state, const at::Tensor& query,
                          at::TensorList values, at::TensorList storage, bool wants_check) {
  check_query(check, state, query);
  check_storage(check, state, storage);
  check_rows_like(check, "values", values, query.sym_size(0), storage);
  const QueryResults placed(query);
  const at::Tensor ok = allocate({}, at::kBool, query);
  if (query.is_meta()) return {placed.index, placed.flag, ok};

  const bool raises_later = wants_check && !may_synchronize(query.device());
  const bool is_checked = wants_check && !raises_later;
  Query prepared = prepare_query(check, query, state.keys, is_checked);
  if (prepared.fits.defined()) prepared.fits = prepared.fits.all();
  // Whatever may run out of memory comes before the first write.
  const std::vector<at::Tensor> sources = unaliased(values, storage);
  announce_writes({state.slots, &state.keys, state.live, state.meta}, storage);
  const InsertParams params{placed.batch(prepared), ok.mutable_data_ptr<bool>(), is_checked,
                            raises_later};
  const Table table = state.table(check);
  const InsertStatus status =
      on_device(query.device(), [&](auto device) { return insert(device, table, params); });
  if (is_checked && status != InsertStatus::kDone) {
    raise_failed_insert(check, state, prepared.rows, status);
  }
  for (size_t i = 0; i < sources.size(); ++i) {
    copy_values(Direction::kScatter, params.batch, sources[i], storage[i]);
  }
  return {placed.index, placed.flag, ok};
}

HashInsertion insert_kernel(const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& live,
                            const at::Tensor& heap, const at::Tensor& meta, const at::Tensor& query,
                            bool wants_check) {
  const State state(&slots, keys, &live, &heap, &meta, Access::kWrite);
  return insert_into(ArgumentChecker("hash_insert_"), state, query, {}, {}, wants_check);
}

HashInsertion insert_values_kernel(const at::Tensor& slots, const at::Tensor& keys,
                                   const at::Tensor& live, const at::Tensor& heap,
                                   const at::Tensor& meta, const at::Tensor& query,
                                   at::TensorList values, at::TensorList storage,
                                   bool wants_check) {
  const State state(&slots, keys, &live, &heap, &meta, Access::kWrite);
  return insert_into(ArgumentChecker("hash_insert_values_"), state, query, values, storage,
                     wants_check);
}

}  // namespace
}  // namespace hash_ops

HashInsertion hash_insert_(const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& live,
                           const at::Tensor& heap, const at::Tensor& meta, const at::Tensor& query,
                           bool check) {
  return call<hash_insert_>(slots, keys, live, heap, meta, query, check);
}

template <>
Implementation<hash_insert_> implementation() {
  return {.kernel = hash_ops::insert_kernel, .skips_autograd = true};
}

HashInsertion hash_insert_values_(const at::Tensor& slots, const at::Tensor& keys,
                                  const at::Tensor& live, const at::Tensor& heap,
                                  const at::Tensor& meta, const at::Tensor& query,
                                  at::TensorList values, at::TensorList storage, bool check) {
  return call<hash_insert_values_>(slots, keys, live, heap, meta, query, values, storage, check);
}

template <>
Implementation<hash_insert_values_> implementation() {
  return {.kernel = hash_ops::insert_values_kernel, .skips_autograd = true};
}

}  // namespace sceneops
