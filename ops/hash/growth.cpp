#include "ops/hash/growth.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/scalar_tensor.h>
#include <c10/core/StreamGuard.h>
#include <torch/csrc/autograd/function.h>

#include "ops/common/torch/checks.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/tensors.h"
#include "ops/hash/rows.h"
#include "ops/hash/whole_map.h"

namespace sceneops::hash_ops::growth {
namespace {

using torch::autograd::impl::try_get_grad_accumulator;

constexpr size_t kParts = std::tuple_size_v<HashState>;

std::array<at::Tensor, kParts> parts_of(const State& state) {
  return {*state.slots, state.keys, *state.live, *state.heap, *state.meta};
}

void check_call(const ArgumentChecker& check, const State& state, at::TensorList storage) {
  // A compiler takes this error as the place to break its graph.
  TORCH_CHECK_NOT_IMPLEMENTED(state.guard.ledger(), "sceneops::", check.operator_name(),
                              ": a map cannot change its shape in a whole-graph compilation, in an "
                              "export or on Meta. Reserve its capacity, and leave grow off");
  check_state(check, state);
  check_storage(check, state, storage);
}

void require_waiting(const ArgumentChecker& check, const State& state) {
  TORCH_CHECK(may_synchronize(state.keys.device()), "sceneops::", check.operator_name(),
              ": a CUDA graph cannot capture a map that grows. Reserve its capacity, and leave "
              "grow off");
}

at::Tensor capacity_of(const State& state) {
  return at::scalar_tensor(state.keys.size(0), at::kLong);
}

// Gathers the new contents of a map and its rows, and then changes all of them or none.
class Resizing {
 public:
  Resizing(const ArgumentChecker& check, const State& state, at::TensorList storage)
      : state_(state), storage_(storage), rows_(with_training_state(check, state, storage)) {
    require_waiting(check, state);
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

  // `make(rows, place)` gives the new contents of the storage, and then of its training state.
  template <class Make>
  void prepare(const HashState& resized, const Make& make) {
    const auto contents =
        std::apply([](const auto&... all) { return std::array{all...}; }, resized);
    const auto parts = parts_of(state_);
    for (size_t i = 0; i < kParts; ++i) replacements_.push_back({parts[i], contents[i]});
    for (size_t i = 0; i < rows_.size(); ++i)
      replacements_.push_back({rows_[i], make(rows_[i], i)});
  }

  // Draws the storage's rows from `first` on.
  void draw(int64_t first, double deviation) const {
    for (size_t i = 0; deviation > 0 && i < storage_.size(); ++i) {
      replacements_[kParts + i].contents.slice(0, first).normal_(0, deviation);
    }
  }

  // A pending backward pass may still use rows that have only grown. One row would broadcast
  // against the new ones, though, and give them a gradient.
  void commit(bool moves_rows) const {
    const bool outdates_rows = moves_rows || state_.keys.size(0) == 1;
    for (size_t i = 0; i < (outdates_rows ? replacements_.size() : kParts); ++i) {
      replacements_[i].tensor.unsafeGetTensorImpl()->bump_version();
    }
    state_.guard.replace(replacements_);
    for (const at::Tensor& rows : storage_) {
      // Autograd would sum the new rows' gradient into the shape that it knows.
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
  Resizing resizing(check, state, storage);
  resizing.prepare(hash_resize(state.keys, *state.live, *state.heap, *state.meta, capacity, false),
                   [&](const at::Tensor& rows, size_t) { return with_rows(rows, capacity); });
  resizing.draw(held, deviation);
  resizing.commit(false);
}

void check_deviation(const ArgumentChecker& check, double deviation) {
  check.require(deviation >= 0 && std::isfinite(deviation), "deviation", deviation,
                "be finite and not negative");
}

}  // namespace

// The first pass does without the access that growing needs, which waits for training threads.

HashInsertion insert(Part slots, Part keys, Part live, Part heap, Part meta,
                     const at::Tensor& query, at::TensorList values, at::TensorList storage,
                     double deviation, bool is_checked) {
  const ArgumentChecker check("hash_insert_growing_");
  for (Access access = Access::kWrite;; access = Access::kReplace) {
    const State state(&slots, keys, &live, &heap, &meta, access);
    check_call(check, state, storage);
    check_query(check, state, query);
    check_deviation(check, deviation);
    if (!values.empty()) check_rows_like(check, "values", values, query.size(0), storage);
    require_waiting(check, state);
    const int64_t capacity = whole_map::capacity_needed(check, state, query);
    if (capacity > keys.size(0) && access != Access::kReplace) continue;
    grow(check, state, capacity, storage, deviation);
    return values.empty() ? hash_insert_(slots, keys, live, heap, meta, query, is_checked)
                          : hash_insert_values_(slots, keys, live, heap, meta, query, values,
                                                storage, is_checked);
  }
}

at::Tensor reserve(Part slots, Part keys, Part live, Part heap, Part meta, int64_t capacity,
                   at::TensorList storage, double deviation) {
  const ArgumentChecker check("hash_reserve_");
  for (Access access = Access::kRead;; access = Access::kReplace) {
    const State state(&slots, keys, &live, &heap, &meta, access);
    check_call(check, state, storage);
    check_deviation(check, deviation);
    if (capacity > keys.size(0) && access != Access::kReplace) continue;
    grow(check, state, capacity, storage, deviation);
    return capacity_of(state);
  }
}

at::Tensor resize(Part slots, Part keys, Part live, Part heap, Part meta, int64_t capacity,
                  at::TensorList storage, at::TensorList old_values, at::TensorList new_values,
                  double deviation) {
  const ArgumentChecker check("hash_resize_");
  const State state(&slots, keys, &live, &heap, &meta, Access::kReplace);
  check_call(check, state, storage);
  check_deviation(check, deviation);
  check_capacity(check, state, capacity, storage);
  announce_eviction(state);
  Resizing resizing(check, state, storage);
  const HashState resized = hash_resize(keys, live, heap, meta, capacity);
  const std::vector<at::Tensor> moved =
      hash_compact_values(keys, live, capacity, old_values, new_values);
  const at::Tensor indices = live.nonzero().squeeze(1);
  resizing.prepare(resized, [&](const at::Tensor& rows, size_t) {
    return with_rows(rows.index_select(0, indices), capacity);
  });
  resizing.draw(indices.size(0), deviation);
  for (size_t i = 0; i < moved.size(); ++i) new_values[i].detach().copy_(moved[i]);
  resizing.commit(true);
  return capacity_of(state);
}

at::Tensor assign(Part slots, Part keys, Part live, Part heap, Part meta, at::TensorList storage,
                  at::TensorList source) {
  const ArgumentChecker check("hash_assign_");
  check.require(source.size() == kParts + storage.size(), "source", source.size(),
                "hold a map's five tensors and one for each of storage");
  // Copies, since the source may be this map, or one that other threads use.
  const std::vector<at::Tensor> copies = hash_copy(source[1], source);
  const HashState loaded{copies[0], copies[1], copies[2], copies[3], copies[4]};
  const at::TensorList loaded_rows = at::TensorList(copies).slice(kParts);
  const State state(&slots, keys, &live, &heap, &meta, Access::kReplace);
  check_call(check, state, storage);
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
    announce_eviction(state);
    Resizing resizing(check, state, storage);
    resizing.prepare(loaded, [&](const at::Tensor& rows, size_t place) {
      return place < storage.size() ? loaded_rows[place] : with_rows(rows, capacity);
    });
    resizing.commit(true);
  }
  return capacity_of(state);
}

}  // namespace sceneops::hash_ops::growth
