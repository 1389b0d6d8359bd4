// One check for each part of a call, shared by CPU, CUDA and Meta.

#pragma once

#include "ops/common/torch/checks.h"
#include "ops/hash/guard.h"
#include "ops/hash/table.h"

namespace sceneops::hash_ops {

// A map's tensors, guarded while a call lasts. Those that the operator does not take are null.
struct State {
  State(const at::Tensor* slots, const at::Tensor& keys, const at::Tensor* live,
        const at::Tensor* heap, const at::Tensor* meta, Access access = Access::kRead)
      : guard(keys, access), slots(slots), keys(keys), live(live), heap(heap), meta(meta) {}
  ~State();

  const Guard guard;
  const at::Tensor* slots;
  const at::Tensor& keys;
  const at::Tensor* live;
  const at::Tensor* heap;
  const at::Tensor* meta;

  // Once the shapes are checked. This checks `meta` too: always on the CPU, and on CUDA, where it
  // takes a wait, if something else has written to it or a kernel has left an alarm.
  Table table(const ArgumentChecker& check) const;
};

void check_sizes(const ArgumentChecker& check, int64_t dim, int64_t capacity, at::ScalarType dtype);
void check_state(const ArgumentChecker& check, const State& state);
void check_query(const ArgumentChecker& check, const State& state, const at::Tensor& query);
// Each tensor has a row for each index. Storage is also contiguous, so that kernels can write to
// it.
void check_rows(const ArgumentChecker& check, const State& state, at::TensorList storage);
void check_storage(const ArgumentChecker& check, const State& state, at::TensorList storage);
// Each tensor has so many rows, like those of its partner in `storage`.
void check_rows_like(const ArgumentChecker& check, std::string_view name, at::TensorList tensors,
                     const c10::SymInt& rows, at::TensorList storage);
void check_checkpoint(const ArgumentChecker& check, const at::Tensor& heap, const at::Tensor& keys,
                      const at::Tensor& indices, const at::Tensor& size);

// These read values, and so wait for the device.

Meta checked_meta(const ArgumentChecker& check, const State& state);
void require_intact(const ArgumentChecker& check, bool holds, std::string_view fault);

// A query, contiguous and in the keys' dtype.
struct Query {
  // With `may_raise`, this waits for the device, and a key that does not fit raises.
  Query(const ArgumentChecker& check, const at::Tensor& given, at::ScalarType dtype,
        bool may_raise);

  at::Tensor rows;
  at::Tensor fits;  // Undefined if every key is known to.
};

}  // namespace sceneops::hash_ops
