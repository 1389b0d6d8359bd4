// hash_find, and hash_lookup, which also gathers each key's rows. Both only read the map.

#include "ops/common/torch/launch.h"
#include "ops/common/torch/operator.h"
#include "ops/hash/batch.h"
#include "ops/hash/hash.h"

namespace sceneops {
namespace hash_ops {
namespace {

HashEntries find_in(const ArgumentChecker& check, const State& state, const at::Tensor& query,
                    at::TensorList storage) {
  check_query(check, state, query);
  check_rows(check, state, storage);
  const QueryResults found(query);
  std::vector<at::Tensor> values;
  for (const at::Tensor& rows : storage) {
    c10::SymDimVector sizes(rows.sym_sizes());
    sizes[0] = query.sym_size(0);
    values.push_back(allocate(sizes, rows.scalar_type(), query));
  }
  if (query.is_meta()) return {found.index, found.flag, std::move(values)};

  const Table table = state.table(check);
  const Query prepared = prepare_query(check, query, state.keys, /*is_checked=*/true);
  const Batch batch = found.batch(prepared);
  if (batch.count > 0) on_device(query.device(), [&](auto device) { find(device, table, batch); });
  for (size_t i = 0; i < storage.size(); ++i) {
    state.guard.register_parameter(storage[i]);
    copy_values(Direction::kGather, batch, values[i], storage[i].contiguous());
  }
  return {found.index, found.flag, std::move(values)};
}

HashLookup find_kernel(const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& meta,
                       const at::Tensor& query) {
  const auto [index, found, values] =
      find_in(ArgumentChecker("hash_find"), {&slots, keys, nullptr, nullptr, &meta}, query, {});
  return {index, found};
}

HashEntries lookup_kernel(const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& meta,
                          const at::Tensor& query, at::TensorList storage) {
  return find_in(ArgumentChecker("hash_lookup"), {&slots, keys, nullptr, nullptr, &meta}, query,
                 storage);
}

}  // namespace
}  // namespace hash_ops

HashLookup hash_find(const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& meta,
                     const at::Tensor& query) {
  return call<hash_find>(slots, keys, meta, query);
}

template <>
Implementation<hash_find> implementation() {
  return {.kernel = hash_ops::find_kernel, .skips_autograd = true};
}

HashEntries hash_lookup(const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& meta,
                        const at::Tensor& query, at::TensorList storage) {
  return call<hash_lookup>(slots, keys, meta, query, storage);
}

template <>
Implementation<hash_lookup> implementation() {
  return {.kernel = hash_ops::lookup_kernel, .skips_autograd = true};
}

}  // namespace sceneops
