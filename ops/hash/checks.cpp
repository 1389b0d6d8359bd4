#include "ops/hash/checks.h"

#include <ATen/core/CachingHostAllocator.h>
#include <ATen/core/Formatting.h>

#include <cmath>

#include "ops/common/torch/launch.h"
#include "ops/common/torch/tensors.h"

namespace sceneops::hash_ops {
namespace {

constexpr int64_t kWordBytes = sizeof(uint32_t);

void check_keys(const ArgumentChecker& check, const at::Tensor& keys) {
  check.require(keys.dim() == 2 && keys.sym_size(0) > 0 && keys.sym_size(1) > 0 &&
                    is_at_most(keys.sym_size(0), kMaxCapacity) &&
                    is_at_most(keys.sym_size(1), kMaxDim),
                "keys", keys.sym_sizes(), "have shape (capacity, dim), from 1 up to ", kMaxCapacity,
                " and ", kMaxDim);
  check.integers("keys", keys);
}

void check_part(const ArgumentChecker& check, std::string_view name, const at::Tensor* part,
                at::ScalarType dtype, c10::SymIntArrayRef sizes, const at::Tensor& keys) {
  if (!part) return;
  check.require(part->sym_sizes() == sizes, name, part->sym_sizes(), "have shape ", sizes,
                " in a map whose keys are ", keys.sym_sizes());
  check.dtype(name, *part, dtype);
  check.same_device(name, *part, "keys", keys);
}

template <class T>
T* address_in_place(const ArgumentChecker& check, std::string_view name, const at::Tensor* part) {
  if (!part) return nullptr;
  check.require(part->is_contiguous(), name, part->strides(), "be contiguous");
  // Mutations have already made a copy-on-write tensor their own.
  return address<T>(*part);
}

// A table for the process, by the address of `meta`. It is never freed, since a CUDA graph may
// write to it at any time. Pinned memory cannot be allocated during a capture, so until then it is
// null.
volatile Alarms* alarms_for(const at::Tensor& meta) {
  constexpr size_t kEntries = 4093;  // A prime, since addresses are multiples of a power of two.
  using AlarmTable = std::array<Alarms, kEntries>;
  static std::atomic<AlarmTable*> table = nullptr;
  if (table == nullptr && may_synchronize(meta.device())) {
    static const auto* const memory =
        new c10::DataPtr(at::getHostAllocator(c10::kCUDA)->allocate(sizeof(AlarmTable)));
    static auto* const silent = new (memory->get()) AlarmTable{};
    table = silent;
  }
  if (table == nullptr) return nullptr;
  return &(*table)[reinterpret_cast<uintptr_t>(meta.const_data_ptr()) % kEntries];
}

// Writers skip the version: a compiled graph raises it before each of their calls.
void check_if_in_doubt(const ArgumentChecker& check, const State& state, const Table& table) {
  std::atomic<int64_t>& sound_version = state.guard.ledger()->sound_version;
  const int64_t version = version_of(*state.meta);
  const bool is_corrupt = table.alarms != nullptr && table.alarms->corrupt == table.meta;
  const bool has_overflowed = table.alarms != nullptr && table.alarms->overflowed == table.meta;
  const bool is_stale = !state.guard.writes() && version != sound_version;
  if (!(is_corrupt || has_overflowed || is_stale) || !may_synchronize(state.keys.device())) return;
  const Meta meta = checked_meta(check, state);
  sound_version = version;
  if (is_corrupt) table.alarms->corrupt = nullptr;
  if (has_overflowed) table.alarms->overflowed = nullptr;
  // A new map may have the address of the one that overflowed.
  TORCH_CHECK(!has_overflowed || meta.failed_inserts == 0, "sceneops::", check.operator_name(),
              ": an insert in a CUDA graph did not fit the capacity of ", table.capacity,
              ", and inserted nothing. Reserve more and capture again, or pass check=False and "
              "watch failed_inserts()");
}

}  // namespace

State::~State() {
  if (meta && guard.ledger() && guard.writes() && std::uncaught_exceptions() == 0) {
    guard.ledger()->sound_version = version_of(*meta);
  }
}

Table State::table(const ArgumentChecker& check) const {
  const Table table{address_in_place<void>(check, "slots", slots),
                    address_in_place<uint32_t>(check, "keys", &keys),
                    address_in_place<uint8_t>(check, "live", live),
                    address_in_place<int>(check, "heap", heap),
                    address_in_place<Meta>(check, "meta", meta),
                    static_cast<uint32_t>(slots->size(0)),
                    static_cast<int>(keys.size(0)),
                    static_cast<int>(keys.size(1) * keys.element_size() / kWordBytes),
                    keys.is_cpu() ? nullptr : alarms_for(*meta)};
  check.require(reinterpret_cast<uintptr_t>(table.slots) % kSlotAlignment == 0, "slots",
                table.slots, "start at a multiple of ", kSlotAlignment, " bytes");
  if (keys.is_cpu()) {
    checked_meta(check, *this);
  } else if (guard.ledger()) {
    check_if_in_doubt(check, *this, table);
  }
  return table;
}

void check_sizes(const ArgumentChecker& check, int64_t dim, int64_t capacity,
                 at::ScalarType dtype) {
  check.between("dim", dim, 1, kMaxDim);
  check.between("capacity", capacity, 1, kMaxCapacity);
  check.require(dtype == at::kInt || dtype == at::kLong, "dtype",
                ArgumentChecker::dtype_name(dtype), "be int32 or int64");
}

void check_state(const ArgumentChecker& check, const State& state) {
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

void check_query(const ArgumentChecker& check, const State& state, const at::Tensor& query) {
  check_state(check, state);
  check.require(query.dim() == 2 && are_equal(query.sym_size(1), state.keys.sym_size(1)), "query",
                query.sym_sizes(), "have shape (N, ", state.keys.sym_size(1), ")");
  const at::ScalarType dtype = query.scalar_type();
  check.require_dtype(!c10::isComplexType(dtype) && dtype != at::kUInt64, "query", query,
                      "have a real dtype other than uint64");
  check.same_device("query", query, "keys", state.keys);
}

void check_rows(const ArgumentChecker& check, const State& state, at::TensorList storage) {
  for (const at::Tensor& rows : storage) {
    check.require(rows.dim() >= 1 && are_equal(rows.sym_size(0), state.keys.sym_size(0)), "storage",
                  rows.sym_sizes(), "have a row for each of the ", state.keys.sym_size(0),
                  " indices");
    check.same_device("storage", rows, "keys", state.keys);
  }
}

void check_storage(const ArgumentChecker& check, const State& state, at::TensorList storage) {
  check_rows(check, state, storage);
  for (const at::Tensor& rows : storage) {
    check.require(rows.is_contiguous(), "storage", rows.sym_strides(), "be contiguous");
  }
}

void check_rows_like(const ArgumentChecker& check, std::string_view name, at::TensorList tensors,
                     const c10::SymInt& rows, at::TensorList storage) {
  check.require(tensors.size() == storage.size(), name, tensors.size(),
                "hold as many tensors as storage, ", storage.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    check.rows(name, tensors[i], rows, storage[i].sym_sizes().slice(1));
    check.same_dtype_and_device(name, tensors[i], "storage", storage[i]);
  }
}

void check_checkpoint(const ArgumentChecker& check, const at::Tensor& heap, const at::Tensor& keys,
                      const at::Tensor& indices, const at::Tensor& size) {
  check_keys(check, keys);
  check_part(check, "heap", &heap, at::kInt, {keys.sym_size(0)}, keys);
  check_part(check, "indices", &indices, at::kLong, {keys.sym_size(0)}, keys);
  check_part(check, "size", &size, at::kInt, {1}, keys);
}

Meta checked_meta(const ArgumentChecker& check, const State& state) {
  Meta meta{};
  // Even a conversion that does nothing passes the dispatcher, which shows beside a short kernel.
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

void require_intact(const ArgumentChecker& check, bool holds, std::string_view fault) {
  TORCH_CHECK(holds, "sceneops::", check.operator_name(), ": the map is corrupt: ", fault);
}

Query::Query(const ArgumentChecker& check, const at::Tensor& given, at::ScalarType dtype,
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
    const at::Tensor wide = given.to(at::kLong);
    rows = wide.to(dtype).contiguous();
    fitting = wide.eq(rows);
  }
  if (!may_raise) {
    fits = fitting.all(1);
  } else if (!fitting.all().item<bool>()) {
    const c10::Scalar stray = given.masked_select(fitting.logical_not())[0].item();
    check.require(false, "query", stray, "hold values that fit the keys' dtype, ",
                  ArgumentChecker::dtype_name(dtype));
  }
}

}  // namespace sceneops::hash_ops
