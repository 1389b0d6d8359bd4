// A map's tensors under its lock, and the checks on them and on a query. The check_ functions read
// only shapes, and so serve CPU, CUDA and Meta alike.

#pragma once

#include <ATen/core/CachingHostAllocator.h>
#include <ATen/core/Formatting.h>

#include <array>
#include <atomic>
#include <cmath>

#include "ops/common/torch/checks.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/tensors.h"
#include "ops/hash/guard.h"
#include "ops/hash/table.h"

namespace sceneops::hash_ops {

// A map's tensors, locked while a call lasts. Those that the operator does not take are null.
struct State {
  State(const at::Tensor* slots, const at::Tensor& keys, const at::Tensor* live,
        const at::Tensor* heap, const at::Tensor* meta, Access access = Access::kRead)
      : guard(keys, access), slots(slots), keys(keys), live(live), heap(heap), meta(meta) {}

  // What our own call wrote to `meta` needs no check by the next one.
  ~State() {
    if (meta && guard.control() && guard.writes() && std::uncaught_exceptions() == 0) {
      guard.control()->valid_version = version_of(*meta);
    }
  }

  // The kernels' view, once the shapes are checked. It checks `meta` too: always on the CPU, but on
  // CUDA, where that waits, only if other code has written to it or a kernel has flagged an error.
  Table table(const ArgumentChecker& check) const;

  const Guard guard;
  const at::Tensor* slots;
  const at::Tensor& keys;
  const at::Tensor* live;
  const at::Tensor* heap;
  const at::Tensor* meta;
};

constexpr int64_t kWordBytes = sizeof(uint32_t);

inline void check_sizes(const ArgumentChecker& check, int64_t dim, int64_t capacity,
                        at::ScalarType dtype) {
  check.between("dim", dim, 1, kMaxDim);
  check.between("capacity", capacity, 1, kMaxCapacity);
  check.require(dtype == at::kInt || dtype == at::kLong, "dtype",
                ArgumentChecker::dtype_name(dtype), "be int32 or int64");
}

inline void check_keys(const ArgumentChecker& check, const at::Tensor& keys) {
  check.require(keys.dim() == 2 && keys.sym_size(0) > 0 && keys.sym_size(1) > 0 &&
                    is_at_most(keys.sym_size(0), kMaxCapacity) &&
                    is_at_most(keys.sym_size(1), kMaxDim),
                "keys", keys.sym_sizes(), "have shape (capacity, dim), from 1 up to ", kMaxCapacity,
                " and ", kMaxDim);
  check.integers("keys", keys);
}

inline void check_part(const ArgumentChecker& check, std::string_view name, const at::Tensor* part,
                       at::ScalarType dtype, c10::SymIntArrayRef sizes, const at::Tensor& keys) {
  if (!part) return;
  check.require(part->sym_sizes() == sizes, name, part->sym_sizes(), "have shape ", sizes,
                " in a map whose keys are ", keys.sym_sizes());
  check.dtype(name, *part, dtype);
  check.same_device(name, *part, "keys", keys);
}

inline void check_state(const ArgumentChecker& check, const State& state) {
  const at::Tensor& keys = state.keys;
  check_keys(check, keys);
  const c10::SymInt capacity = keys.sym_size(0);
  const int64_t bytes = keys.sym_size(1).guard_int(__FILE__, __LINE__) * keys.element_size();
  const c10::SymInt slots = capacity > 1 ? capacity * 2 : c10::SymInt(slots_for(1));
  check_part(check, "slots", state.slots, at::kInt, {slots, slot_width(bytes / kWordBytes)}, keys);
  check_part(check, "live", state.live, at::kBool, {capacity}, keys);
  check_part(check, "heap", state.heap, at::kInt, {capacity}, keys);
  check_part(check, "meta", state.meta, at::kLong, {kMetaValues}, keys);
}

inline void check_query(const ArgumentChecker& check, const State& state, const at::Tensor& query) {
  check_state(check, state);
  check.require(query.dim() == 2 && are_equal(query.sym_size(1), state.keys.sym_size(1)), "query",
                query.sym_sizes(), "have shape (N, ", state.keys.sym_size(1), ")");
  const at::ScalarType dtype = query.scalar_type();
  check.require_dtype(!c10::isComplexType(dtype) && dtype != at::kUInt64, "query", query,
                      "have a real dtype other than uint64");
  check.same_device("query", query, "keys", state.keys);
}

// Each tensor has a row for each index.
inline void check_rows(const ArgumentChecker& check, const State& state, at::TensorList storage) {
  for (const at::Tensor& rows : storage) {
    check.require(rows.dim() >= 1 && are_equal(rows.sym_size(0), state.keys.sym_size(0)), "storage",
                  rows.sym_sizes(), "have a row for each of the ", state.keys.sym_size(0),
                  " indices");
    check.same_device("storage", rows, "keys", state.keys);
  }
}

// The same, and contiguous, so that kernels can write to it.
inline void check_storage(const ArgumentChecker& check, const State& state,
                          at::TensorList storage) {
  check_rows(check, state, storage);
  for (const at::Tensor& rows : storage) {
    check.require(rows.is_contiguous(), "storage", rows.sym_strides(), "be contiguous");
  }
}

// Each tensor has so many rows, like those of its partner in `storage`.
inline void check_rows_like(const ArgumentChecker& check, std::string_view name,
                            at::TensorList tensors, const c10::SymInt& rows,
                            at::TensorList storage) {
  check.require(tensors.size() == storage.size(), name, tensors.size(),
                "hold as many tensors as storage, ", storage.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    check.rows(name, tensors[i], rows, storage[i].sym_sizes().slice(1));
    check.same_dtype_and_device(name, tensors[i], "storage", storage[i]);
  }
}

inline void require_intact(const ArgumentChecker& check, bool holds, std::string_view fault) {
  TORCH_CHECK(holds, "sceneops::", check.operator_name(), ": the map is corrupt: ", fault);
}

// Reads `meta`, and so waits for the device.
inline Meta checked_meta(const ArgumentChecker& check, const State& state) {
  Meta meta{};
  // cpu() costs a dispatch even when it does nothing, which small calls notice.
  const at::Tensor held = (state.meta->is_cpu() ? *state.meta : state.meta->cpu()).contiguous();
  std::memcpy(&meta, held.const_data_ptr(), sizeof(meta));
  constexpr int64_t kMostVersions = 100;
  const bool is_later = meta.version > kSealedVersion && meta.version < kSeal + kMostVersions;
  TORCH_CHECK(!is_later, "sceneops::", check.operator_name(), ": the map has format version ",
              meta.version - kSeal, ", but this sceneops reads up to version ", kFormatVersion);
  require_intact(check, meta.has_known_version(),
                 "its buffers were overwritten or averaged. A moving average must copy a map's "
                 "integer buffers, as AveragedModel does without use_buffers");
  const int64_t capacity = state.keys.size(0);
  require_intact(check, meta.is_valid(capacity, slots_for(capacity)), "its counts are impossible");
  return meta;
}

// The map's entry in one pinned array for the process, by the address of `meta`. The array is never
// freed, since a CUDA graph may write to it at any time. It cannot be allocated during a capture,
// so this is null until the first call outside one.
inline volatile ErrorFlags* error_flags_for(const at::Tensor& meta) {
  constexpr size_t kEntries = 4093;  // A prime, since addresses are multiples of a power of two.
  using FlagArray = std::array<ErrorFlags, kEntries>;
  static std::atomic<FlagArray*> flags = nullptr;
  if (flags == nullptr && may_synchronize(meta.device())) {
    static const auto* const memory =
        new c10::DataPtr(at::getHostAllocator(c10::kCUDA)->allocate(sizeof(FlagArray)));
    static auto* const cleared = new (memory->get()) FlagArray{};
    flags = cleared;
  }
  if (flags == nullptr) return nullptr;
  return &(*flags)[reinterpret_cast<uintptr_t>(meta.const_data_ptr()) % kEntries];
}

// Only readers compare the version: a compiled graph bumps it before each call that writes.
inline void recheck_meta(const ArgumentChecker& check, const State& state, const Table& table) {
  std::atomic<int64_t>& valid_version = state.guard.control()->valid_version;
  const int64_t version = version_of(*state.meta);
  const bool is_corrupt = table.errors != nullptr && table.errors->corrupt == table.meta;
  const bool has_overflowed = table.errors != nullptr && table.errors->overflowed == table.meta;
  const bool is_stale = !state.guard.writes() && version != valid_version;
  if (!(is_corrupt || has_overflowed || is_stale) || !may_synchronize(state.keys.device())) return;
  const Meta meta = checked_meta(check, state);
  valid_version = version;
  if (is_corrupt) table.errors->corrupt = nullptr;
  if (has_overflowed) table.errors->overflowed = nullptr;
  // A new map may have the address of the one that overflowed.
  TORCH_CHECK(!has_overflowed || meta.failed_inserts == 0, "sceneops::", check.operator_name(),
              ": an insert in a CUDA graph did not fit the capacity of ", table.capacity,
              ", and inserted nothing. Reserve more and capture again, or pass check=False and "
              "watch failed_inserts()");
}

template <class T>
T* address_in_place(const ArgumentChecker& check, std::string_view name, const at::Tensor* part) {
  if (!part) return nullptr;
  check.require(part->is_contiguous(), name, part->strides(), "be contiguous");
  // A writer has already called announce_write, which ends copy-on-write sharing.
  return address<T>(*part);
}

inline Table State::table(const ArgumentChecker& check) const {
  const Table table{address_in_place<void>(check, "slots", slots),
                    address_in_place<uint32_t>(check, "keys", &keys),
                    address_in_place<uint8_t>(check, "live", live),
                    address_in_place<int>(check, "heap", heap),
                    address_in_place<Meta>(check, "meta", meta),
                    static_cast<uint32_t>(slots->size(0)),
                    static_cast<int>(keys.size(0)),
                    static_cast<int>(keys.size(1) * keys.element_size() / kWordBytes),
                    keys.is_cpu() ? nullptr : error_flags_for(*meta)};
  check.require(reinterpret_cast<uintptr_t>(table.slots) % kSlotAlignment == 0, "slots",
                table.slots, "start at a multiple of ", kSlotAlignment, " bytes");
  if (keys.is_cpu()) {
    checked_meta(check, *this);
  } else if (guard.control()) {
    recheck_meta(check, *this, table);
  }
  return table;
}

// A query, contiguous and in the keys' dtype.
struct Query {
  // With `may_raise`, this waits for the device, and raises if a key does not fit the dtype.
  Query(const ArgumentChecker& check, const at::Tensor& given, at::ScalarType dtype,
        bool may_raise) {
    const auto bytes = static_cast<int>(c10::elementSize(dtype));
    if (given.scalar_type() == dtype ||
        (!given.is_floating_point() && given.element_size() < bytes)) {
      rows = contiguous_as(given, dtype);
      return;
    }
    at::Tensor fitting;
    if (given.is_floating_point()) {
      const at::Tensor whole = given.detach().to(at::kDouble).trunc();
      const double limit = std::ldexp(1.0, 8 * bytes - 1);
      fitting = whole.ge(-limit).logical_and(whole.lt(limit));
      rows = whole.where(fitting, 0).to(dtype).contiguous();
    } else {
      const at::Tensor as_long = given.to(at::kLong);
      rows = as_long.to(dtype).contiguous();
      fitting = as_long.eq(rows);
    }
    if (!may_raise) {
      fits = fitting.all(1);
    } else if (!fitting.all().item<bool>()) {
      const c10::Scalar misfit = given.masked_select(fitting.logical_not())[0].item();
      check.require(false, "query", misfit, "hold values that fit the keys' dtype, ",
                    ArgumentChecker::dtype_name(dtype));
    }
  }

  at::Tensor rows;
  at::Tensor fits;  // A bool for each row; undefined if every key is known to fit.
};

}  // namespace sceneops::hash_ops
