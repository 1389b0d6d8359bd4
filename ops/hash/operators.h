// The operators that take a query, on one device. On Meta they stop once the results have their
// shapes.

#pragma once

#include "ops/common/torch/launch.h"
#include "ops/common/torch/tensors.h"
#include "ops/hash/checks.h"
#include "ops/hash/kernels.h"
#include "ops/hash/rows.h"
#include "ops/hash/whole_map.h"

namespace sceneops::hash_ops {

template <c10::DeviceType kDevice>
class Operators {
 public:
  using Part = const at::Tensor&;

  static HashLookup find(Part slots, Part keys, Part meta, const at::Tensor& query) {
    const auto [index, found, values] =
        find_in(ArgumentChecker("hash_find"), {&slots, keys, nullptr, nullptr, &meta}, query, {});
    return {index, found};
  }

  static HashEntries lookup(Part slots, Part keys, Part meta, const at::Tensor& query,
                            at::TensorList storage) {
    return find_in(ArgumentChecker("hash_lookup"), {&slots, keys, nullptr, nullptr, &meta}, query,
                   storage);
  }

  static HashInsertion insert(Part slots, Part keys, Part live, Part heap, Part meta,
                              const at::Tensor& query, bool is_checked) {
    const State state(&slots, keys, &live, &heap, &meta, Access::kWrite);
    return insert_into(ArgumentChecker("hash_insert_"), state, query, {}, {}, is_checked);
  }

  static HashInsertion insert_values(Part slots, Part keys, Part live, Part heap, Part meta,
                                     const at::Tensor& query, at::TensorList values,
                                     at::TensorList storage, bool is_checked) {
    const State state(&slots, keys, &live, &heap, &meta, Access::kWrite);
    return insert_into(ArgumentChecker("hash_insert_values_"), state, query, values, storage,
                       is_checked);
  }

  static HashLookup erase(Part slots, Part keys, Part live, Part heap, Part meta,
                          const at::Tensor& query) {
    const State state(&slots, keys, &live, &heap, &meta, Access::kWrite);
    return erase_from(ArgumentChecker("hash_erase_"), state, query, {});
  }

  static HashLookup erase_values(Part slots, Part keys, Part live, Part heap, Part meta,
                                 const at::Tensor& query, at::TensorList storage) {
    const State state(&slots, keys, &live, &heap, &meta, access_to_erase(storage));
    return erase_from(ArgumentChecker("hash_erase_values_"), state, query, storage);
  }

 private:
  using Device = Kernels<kDevice>;
  static constexpr bool kComputes = kDevice != c10::DeviceType::Meta;

  struct Answers {
    explicit Answers(const at::Tensor& query)
        : index(allocate({query.sym_size(0)}, at::kLong, query)),
          flag(allocate({query.sym_size(0)}, at::kBool, query)) {}

    Batch batch(const Query& query) const {
      return {static_cast<const uint32_t*>(query.rows.const_data_ptr()), index.size(0),
              query.fits.defined() ? query.fits.const_data_ptr<bool>() : nullptr,
              index.mutable_data_ptr<int64_t>(), flag.mutable_data_ptr<bool>()};
    }

    at::Tensor index;
    at::Tensor flag;
  };

  static Query converted(const ArgumentChecker& check, const at::Tensor& query, Part keys,
                         bool is_checked) {
    const bool may_raise =
        is_checked && query.scalar_type() != keys.scalar_type() && may_synchronize(keys.device());
    return {check, query.is_alias_of(keys) ? query.clone() : query, keys.scalar_type(), may_raise};
  }

  static void announce_writes(std::initializer_list<const at::Tensor*> parts,
                              at::TensorList storage) {
    for (const at::Tensor* part : parts) announce_write(*part);
    for (const at::Tensor& rows : storage) announce_write(rows);
  }

  static void copy_rows(Direction direction, const Batch& batch, const at::Tensor& values,
                        const at::Tensor& storage) {
    if (batch.count == 0 || storage.numel() == 0) return;
    const auto row_bytes = static_cast<int64_t>(storage.nbytes()) / storage.size(0);
    Device::copy_rows(storage.device(),
                      {batch, address<void>(values), address<void>(storage), row_bytes, direction});
  }

  static HashEntries find_in(const ArgumentChecker& check, const State& state,
                             const at::Tensor& query, at::TensorList storage) {
    check_query(check, state, query);
    check_rows(check, state, storage);
    const Answers found(query);
    std::vector<at::Tensor> values;
    for (const at::Tensor& rows : storage) {
      c10::SymDimVector sizes(rows.sym_sizes());
      sizes[0] = query.sym_size(0);
      values.push_back(allocate(sizes, rows.scalar_type(), query));
    }
    if constexpr (kComputes) {
      const Table table = state.table(check);
      const Query rows = converted(check, query, state.keys, true);
      const Batch batch = found.batch(rows);
      if (batch.count > 0) Device::find(query.device(), table, batch);
      for (size_t i = 0; i < storage.size(); ++i) {
        state.guard.cover(storage[i]);
        copy_rows(Direction::kGather, batch, values[i], storage[i].contiguous());
      }
    }
    return {found.index, found.flag, std::move(values)};
  }

  static HashInsertion insert_into(const ArgumentChecker& check, const State& state,
                                   const at::Tensor& query, at::TensorList values,
                                   at::TensorList storage, bool is_checked) {
    check_query(check, state, query);
    check_storage(check, state, storage);
    check_rows_like(check, "values", values, query.sym_size(0), storage);
    const Answers placed(query);
    const at::Tensor ok = allocate({}, at::kBool, query);
    if constexpr (kComputes) {
      const c10::Device device = query.device();
      const bool raises_later = is_checked && !may_synchronize(device);
      is_checked = is_checked && !raises_later;
      Query rows = converted(check, query, state.keys, is_checked);
      if (rows.fits.defined()) rows.fits = rows.fits.all();
      // Whatever may run out of memory comes before the first write.
      const std::vector<at::Tensor> sources = apart_from(storage, values);
      announce_writes({state.slots, &state.keys, state.live, state.meta}, storage);
      const Batch batch = placed.batch(rows);
      const Outcome outcome =
          Device::insert(device, state.table(check),
                         {batch, ok.mutable_data_ptr<bool>(), is_checked, raises_later});
      if (is_checked && outcome != Outcome::kDone) refuse(check, state, rows.rows, outcome);
      for (size_t i = 0; i < sources.size(); ++i) {
        copy_rows(Direction::kScatter, batch, sources[i], storage[i]);
      }
    }
    return {placed.index, placed.flag, ok};
  }

  // Contiguous values, none of which shares memory with the storage.
  static std::vector<at::Tensor> apart_from(at::TensorList storage, at::TensorList values) {
    std::vector<at::Tensor> sources;
    for (const at::Tensor& given : values) {
      const bool is_shared = std::ranges::any_of(
          storage, [&](const at::Tensor& rows) { return given.is_alias_of(rows); });
      sources.push_back(is_shared ? given.clone(at::MemoryFormat::Contiguous) : given.contiguous());
    }
    return sources;
  }

  static void refuse(const ArgumentChecker& check, const State& state, const at::Tensor& query,
                     Outcome outcome) {
    const int64_t size = checked_meta(check, state).size;
    require_intact(check, outcome == Outcome::kDoesNotFit,
                   "its table or its free indices are damaged");
    const int64_t need = size + whole_map::count_new(*state.slots, state.keys, *state.meta, query);
    TORCH_CHECK(false, "sceneops::", check.operator_name(), ": the map has capacity ",
                state.keys.size(0), ", but this insert needs ", need, " (", size, " keys held and ",
                need - size, " new). Nothing was inserted: resize the map, or let it grow");
  }

  static HashLookup erase_from(const ArgumentChecker& check, const State& state,
                               const at::Tensor& query, at::TensorList storage) {
    check_query(check, state, query);
    check_storage(check, state, storage);
    const Answers freed(query);
    if constexpr (kComputes) {
      const Query rows = converted(check, query, state.keys, true);
      announce_eviction(state);
      const std::vector<at::Tensor> targets = with_training_state(check, state, storage);
      announce_writes({state.slots, &state.keys, state.live, state.heap, state.meta}, targets);
      const Table table = state.table(check);
      const Batch batch = freed.batch(rows);
      if (batch.count > 0) Device::erase(query.device(), table, batch);
      if (query.is_cpu()) checked_meta(check, state);  // A rebuild may have found damage.
      for (const at::Tensor& target : targets) copy_rows(Direction::kScatter, batch, {}, target);
    }
    return {freed.index, freed.flag};
  }
};

}  // namespace sceneops::hash_ops
