// The operators that resize a map and its rows in place, and hash_capacity_for, which says by how
// much. Each builds the new tensors aside, and then swaps their memory into the old ones, so that
// modules and optimizers keep the tensors that they hold.

#include <ATen/core/grad_mode.h>
#include <ATen/ops/scalar_tensor.h>
#include <c10/core/StreamGuard.h>
#include <torch/csrc/autograd/function.h>

#include "ops/common/torch/launch.h"
#include "ops/common/torch/operator.h"
#include "ops/hash/checks.h"
#include "ops/hash/hash.h"
#include "ops/hash/training.h"
#include "ops/hash/whole_map.h"

namespace sceneops {
namespace hash_ops {
namespace {

using torch::autograd::impl::try_get_grad_accumulator;

constexpr size_t kParts = std::tuple_size_v<HashState>;

std::array<at::Tensor, kParts> parts_of(const State& state) {
  return {*state.slots, state.keys, *state.live, *state.heap, *state.meta};
}

void check_resizable(const ArgumentChecker& check, const State& state, at::TensorList storage) {
  // torch.compile breaks its graph at a NotImplementedError.
  TORCH_CHECK_NOT_IMPLEMENTED(state.guard.control(), "sceneops::", check.operator_name(),
                              ": a map cannot change its shape in a whole-graph compilation, in an "
                              "export or on Meta. Reserve its capacity, and leave grow off");
  check_state(check, state);
  check_storage(check, state, storage);
}

void require_not_capturing(const ArgumentChecker& check, const State& state) {
  TORCH_CHECK(may_synchronize(state.keys.device()), "sceneops::", check.operator_name(),
              ": a CUDA graph cannot capture a map that grows. Reserve its capacity, and leave "
              "grow off");
}

at::Tensor capacity_of(const State& state) {
  return at::scalar_tensor(state.keys.size(0), at::kLong);
}

// Gathers the new contents of a map and its rows, and then changes all of them or none.
class ResizeTransaction {
 public:
  ResizeTransaction(const ArgumentChecker& check, const State& state, at::TensorList storage)
      : state_(state), storage_(storage), rows_(with_training_state(check, state, storage)) {
    require_not_capturing(check, state);
    state.guard.require_uncaptured(check.operator_name());
    for (const at::Tensor& rows : storage) {
      TORCH_CHECK_VALUE(rows.is_leaf(), "sceneops::", check.operator_name(),
                        ": storage that is computed from other tensors cannot be resized");
      // DistributedDataParallel hooks in here, and has laid out its buckets by the old shape.
      const auto accumulator = try_get_grad_accumulator(rows);
      TORCH_CHECK(!accumulator || accumulator->post_hooks().empty(),
                  "sceneops::", check.operator_name(),
                  ": the map cannot be resized under DistributedDataParallel. Nothing was changed: "
                  "reserve the capacity before wrapping the model, or delete the wrapper first");
    }
  }

  // make(rows, i) gives the new contents of each tensor of the storage, then of its training state.
  template <class Make>
  void prepare(const HashState& resized, const Make& make) {
    const auto contents =
        std::apply([](const auto&... all) { return std::array{all...}; }, resized);
    const auto parts = parts_of(state_);
    for (size_t i = 0; i < kParts; ++i) replacements_.push_back({parts[i], contents[i]});
    for (size_t i = 0; i < rows_.size(); ++i) {
      replacements_.push_back({rows_[i], make(rows_[i], i)});
    }
  }

  // Fills the storage's rows from `first` on with normal noise.
  void randomize_new_rows(int64_t first, double deviation) const {
    for (size_t i = 0; deviation > 0 && i < storage_.size(); ++i) {
      replacements_[kParts + i].contents.slice(0, first).normal_(0, deviation);
    }
  }

  // Rows that have only grown keep their version, so that a pending backward pass may use them. A
  // single row is the exception: its gradient would broadcast to the new rows.
  void commit(bool moves_rows) const {
    const bool outdates_rows = moves_rows || state_.keys.size(0) == 1;
    for (size_t i = 0; i < (outdates_rows ? replacements_.size() : kParts); ++i) {
      replacements_[i].tensor.unsafeGetTensorImpl()->bump_version();
    }
    state_.guard.replace(replacements_);
    for (const at::Tensor& rows : storage_) {
      // Otherwise autograd would reduce the next gradient to the old shape.
      if (const auto accumulator = try_get_grad_accumulator(rows)) {
        const c10::OptionalStreamGuard same_stream(accumulator->stream());
        accumulator->clear_input_metadata();
        accumulator->add_input_metadata(rows);
      }
    }
  }

 private:
  at::NoGradGuard no_grad_;
  const State& state_;
  at::TensorList storage_;
  std::vector<at::Tensor> rows_;
  std::vector<Replacement> replacements_;
};

void check_capacity(const ArgumentChecker& check, const State& state, int64_t capacity,
                    at::TensorList storage) {
  check.between("capacity", capacity, 1, kMaxCapacity);
  size_t bytes = state.slots->nbytes() + state.keys.nbytes();
  for (const at::Tensor& rows : storage) bytes += rows.nbytes();
  check.result_fits("capacity", capacity, {capacity},
                    static_cast<int64_t>(bytes) / state.keys.size(0), state.keys.device());
}

void grow(const ArgumentChecker& check, const State& state, int64_t capacity,
          at::TensorList storage, double deviation) {
  const int64_t held = state.keys.size(0);
  if (capacity <= held) return;
  check_capacity(check, state, capacity, storage);
  ResizeTransaction transaction(check, state, storage);
  transaction.prepare(
      hash_resize(state.keys, *state.live, *state.heap, *state.meta, capacity, false),
      [&](const at::Tensor& rows, size_t) { return with_rows(rows, capacity); });
  transaction.randomize_new_rows(held, deviation);
  transaction.commit(/*moves_rows=*/false);
}

void check_deviation(const ArgumentChecker& check, double deviation) {
  check.require(deviation >= 0 && std::isfinite(deviation), "deviation", deviation,
                "be finite and not negative");
}

int64_t capacity_needed(const ArgumentChecker& check, const State& state, const at::Tensor& query) {
  const int64_t capacity = state.keys.size(0);
  const int64_t room = capacity - checked_meta(check, state).size;
  if (query.size(0) <= room) return capacity;
  const int64_t lacking = whole_map::count_new(state, query) - room;
  return lacking > 0 ? min(capacity + max(lacking, capacity), kMaxCapacity) : capacity;
}

at::Tensor capacity_for(const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& meta,
                        const at::Tensor& query) {
  const ArgumentChecker check("hash_capacity_for");
  const State state{&slots, keys, nullptr, nullptr, &meta};
  check_query(check, state, query);
  return meta.new_full({}, keys.is_meta() ? 0 : capacity_needed(check, state, query));
}

// Access::kReplace waits for training threads, so the next two first try with less, and take it
// only if the map must grow.

HashInsertion insert_growing(const at::Tensor& slots, const at::Tensor& keys,
                             const at::Tensor& live, const at::Tensor& heap, const at::Tensor& meta,
                             const at::Tensor& query, at::TensorList values, at::TensorList storage,
                             double deviation, bool is_checked) {
  const ArgumentChecker check("hash_insert_growing_");
  for (Access access = Access::kWrite;; access = Access::kReplace) {
    const State state(&slots, keys, &live, &heap, &meta, access);
    check_resizable(check, state, storage);
    check_query(check, state, query);
    check_deviation(check, deviation);
    if (!values.empty()) check_rows_like(check, "values", values, query.size(0), storage);
    require_not_capturing(check, state);
    const int64_t capacity = capacity_needed(check, state, query);
    if (capacity > keys.size(0) && access != Access::kReplace) continue;
    grow(check, state, capacity, storage, deviation);
    return values.empty() ? hash_insert_(slots, keys, live, heap, meta, query, is_checked)
                          : hash_insert_values_(slots, keys, live, heap, meta, query, values,
                                                storage, is_checked);
  }
}

at::Tensor reserve(const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& live,
                   const at::Tensor& heap, const at::Tensor& meta, int64_t capacity,
                   at::TensorList storage, double deviation) {
  const ArgumentChecker check("hash_reserve_");
  for (Access access = Access::kRead;; access = Access::kReplace) {
    const State state(&slots, keys, &live, &heap, &meta, access);
    check_resizable(check, state, storage);
    check_deviation(check, deviation);
    if (capacity > keys.size(0) && access != Access::kReplace) continue;
    grow(check, state, capacity, storage, deviation);
    return capacity_of(state);
  }
}

at::Tensor resize_in_place(const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& live,
                           const at::Tensor& heap, const at::Tensor& meta, int64_t capacity,
                           at::TensorList storage, at::TensorList old_values,
                           at::TensorList new_values, double deviation) {
  const ArgumentChecker check("hash_resize_");
  const State state(&slots, keys, &live, &heap, &meta, Access::kReplace);
  check_resizable(check, state, storage);
  check_deviation(check, deviation);
  check_capacity(check, state, capacity, storage);
  before_eviction(state);
  ResizeTransaction transaction(check, state, storage);
  const HashState resized = hash_resize(keys, live, heap, meta, capacity);
  const std::vector<at::Tensor> moved =
      hash_compact_values(keys, live, capacity, old_values, new_values);
  const at::Tensor indices = live.nonzero().squeeze(1);
  transaction.prepare(resized, [&](const at::Tensor& rows, size_t) {
    return with_rows(rows.index_select(0, indices), capacity);
  });
  transaction.randomize_new_rows(indices.size(0), deviation);
  for (size_t i = 0; i < moved.size(); ++i) new_values[i].detach().copy_(moved[i]);
  transaction.commit(/*moves_rows=*/true);
  return capacity_of(state);
}

at::Tensor assign(const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& live,
                  const at::Tensor& heap, const at::Tensor& meta, at::TensorList storage,
                  at::TensorList source) {
  const ArgumentChecker check("hash_assign_");
  check.require(source.size() == kParts + storage.size(), "source", source.size(),
                "hold a map's five tensors and one for each of storage");
  // Copies, since the source may be this map, or one that other threads use.
  const std::vector<at::Tensor> copies = hash_copy(source[1], source);
  const HashState loaded{copies[0], copies[1], copies[2], copies[3], copies[4]};
  const at::TensorList loaded_rows = at::TensorList(copies).slice(kParts);
  const State state(&slots, keys, &live, &heap, &meta, Access::kReplace);
  check_resizable(check, state, storage);
  std::apply(hash_verify, loaded);
  const int64_t capacity = copies[1].size(0);
  check.rows("source", copies[1], capacity, keys.sym_sizes().slice(1));
  check.same_dtype_and_device("source", copies[1], "keys", keys);
  check_rows_like(check, "source", loaded_rows, capacity, storage);
  copies[4][0].fill_(kSealedVersion);

  if (capacity == keys.size(0)) {
    const at::NoGradGuard no_grad;
    const auto parts = parts_of(state);
    for (size_t i = 0; i < copies.size(); ++i) {
      (i < kParts ? parts[i] : storage[i - kParts]).copy_(copies[i]);
    }
  } else {
    before_eviction(state);
    ResizeTransaction transaction(check, state, storage);
    transaction.prepare(loaded, [&](const at::Tensor& rows, size_t i) {
      return i < storage.size() ? loaded_rows[i] : with_rows(rows, capacity);
    });
    transaction.commit(/*moves_rows=*/true);
  }
  return capacity_of(state);
}

}  // namespace
}  // namespace hash_ops

at::Tensor hash_capacity_for(const at::Tensor& slots, const at::Tensor& keys,
                             const at::Tensor& meta, const at::Tensor& query) {
  return call<hash_capacity_for>(slots, keys, meta, query);
}

template <>
Implementation<hash_capacity_for> implementation() {
  return {.composite_explicit = hash_ops::capacity_for, .skips_autograd = true};
}

HashInsertion hash_insert_growing_(const at::Tensor& slots, const at::Tensor& keys,
                                   const at::Tensor& live, const at::Tensor& heap,
                                   const at::Tensor& meta, const at::Tensor& query,
                                   at::TensorList values, at::TensorList storage, double deviation,
                                   bool check) {
  return call<hash_insert_growing_>(slots, keys, live, heap, meta, query, values, storage,
                                    deviation, check);
}

template <>
Implementation<hash_insert_growing_> implementation() {
  return {.composite_explicit = hash_ops::insert_growing, .skips_autograd = true};
}

at::Tensor hash_reserve_(const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& live,
                         const at::Tensor& heap, const at::Tensor& meta, int64_t capacity,
                         at::TensorList storage, double deviation) {
  return call<hash_reserve_>(slots, keys, live, heap, meta, capacity, storage, deviation);
}

template <>
Implementation<hash_reserve_> implementation() {
  return {.composite_explicit = hash_ops::reserve, .skips_autograd = true};
}

at::Tensor hash_resize_(const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& live,
                        const at::Tensor& heap, const at::Tensor& meta, int64_t capacity,
                        at::TensorList storage, at::TensorList old_values,
                        at::TensorList new_values, double deviation) {
  return call<hash_resize_>(slots, keys, live, heap, meta, capacity, storage, old_values,
                            new_values, deviation);
}

template <>
Implementation<hash_resize_> implementation() {
  return {.composite_explicit = hash_ops::resize_in_place, .skips_autograd = true};
}

at::Tensor hash_assign_(const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& live,
                        const at::Tensor& heap, const at::Tensor& meta, at::TensorList storage,
                        at::TensorList source) {
  return call<hash_assign_>(slots, keys, live, heap, meta, storage, source);
}

template <>
Implementation<hash_assign_> implementation() {
  return {.composite_explicit = hash_ops::assign, .skips_autograd = true};
}

}  // namespace sceneops
