// The operators that make a new map (hash_create, hash_resize and its hash_compact_values) or read
// a whole one (hash_items, hash_entries, hash_copy, hash_counts). None needs its own kernel.

#include "ops/hash/whole_map.h"

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros_like.h>
#include <sys/mman.h>

#include "ops/common/torch/operator.h"

namespace sceneops {
namespace hash_ops::whole_map {
namespace {

constexpr int64_t kSizeOffset = offsetof(Meta, size) / sizeof(int64_t);
constexpr int64_t kFailedInsertsOffset = offsetof(Meta, failed_inserts) / sizeof(int64_t);

HashInsertion insert_all(const HashState& state, const at::Tensor& rows, bool check = true) {
  const auto& [slots, keys, live, heap, meta] = state;
  return hash_insert_(slots, keys, live, heap, meta, rows, check);
}

// Probes land anywhere in the slots, so with small pages each would miss the TLB too.
void prefer_huge_pages(const at::Tensor& slots) {
  constexpr size_t kHugePage = size_t{1} << 21;
  if (!slots.is_cpu() || at::isTensorSubclassLike(slots)) return;
  void* start = slots.mutable_data_ptr();
  size_t bytes = slots.nbytes();
  if (std::align(kHugePage, kHugePage, start, bytes)) {
    madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);  // Only a hint, which may fail.
  }
}

HashItems items(const at::Tensor& keys, const at::Tensor& live) {
  const State state{nullptr, keys, &live, nullptr, nullptr};
  check_state(ArgumentChecker("hash_items"), state);
  const at::Tensor indices = live.nonzero().squeeze(1);
  return {keys.index_select(0, indices), indices};
}

HashEntries entries(const at::Tensor& keys, const at::Tensor& live, at::TensorList storage) {
  const ArgumentChecker check("hash_entries");
  const State state{nullptr, keys, &live, nullptr, nullptr};
  check_state(check, state);
  check_rows(check, state, storage);
  const auto [held, indices] = items(keys, live);
  std::vector<at::Tensor> values;
  for (const at::Tensor& rows : storage) values.push_back(rows.detach().index_select(0, indices));
  return {held, indices, values};
}

std::vector<at::Tensor> copy(const at::Tensor& keys, at::TensorList tensors) {
  const ArgumentChecker check("hash_copy");
  const State state{nullptr, keys, nullptr, nullptr, nullptr};
  check_state(check, state);
  std::vector<at::Tensor> copies;
  for (const at::Tensor& tensor : tensors) {
    check.same_device("tensors", tensor, "keys", keys);
    copies.push_back(tensor.detach().clone(at::MemoryFormat::Contiguous));
  }
  return copies;
}

at::Tensor counts(const at::Tensor& keys, const at::Tensor& meta) {
  const ArgumentChecker check("hash_counts");
  const State state{nullptr, keys, nullptr, nullptr, &meta};
  check_state(check, state);
  if (!keys.is_meta()) checked_meta(check, state);
  return at::stack({meta[kSizeOffset], meta[kFailedInsertsOffset]});
}

HashState resize(const at::Tensor& keys, const at::Tensor& live, const at::Tensor& heap,
                 const at::Tensor& meta, int64_t capacity, bool compact) {
  const ArgumentChecker check("hash_resize");
  const State state{nullptr, keys, &live, &heap, &meta};
  check_state(check, state);
  const int64_t dim = keys.sym_size(1).guard_int(__FILE__, __LINE__);
  check_sizes(check, dim, capacity, keys.scalar_type());
  check.require(compact || keys.sym_size(0) <= capacity, "capacity", capacity, "be at least ",
                keys.sym_size(0), " if indices are to stay");
  if (keys.is_meta()) return create(dim, capacity, keys.scalar_type(), keys.device());
  Contents contents = contents_of(check, state);
  check.require(capacity >= contents.keys.size(0), "capacity", capacity, "hold the map's ",
                contents.keys.size(0), " keys");
  if (compact) contents.order.reset();
  HashState resized = rebuilt(check, contents, capacity, keys.scalar_type());
  std::get<4>(resized)[kFailedInsertsOffset].copy_(meta[kFailedInsertsOffset]);
  return resized;
}

std::vector<at::Tensor> compact_values(const at::Tensor& keys, const at::Tensor& live,
                                       int64_t capacity, at::TensorList storage,
                                       at::TensorList new_storage) {
  const ArgumentChecker check("hash_compact_values");
  const State state{nullptr, keys, &live, nullptr, nullptr};
  check_state(check, state);
  check_rows(check, state, storage);
  check_rows_like(check, "new_storage", new_storage, capacity, storage);
  std::vector<at::Tensor> results;
  for (const at::Tensor& rows : new_storage) results.push_back(rows.detach().clone());
  if (keys.is_meta() || storage.empty()) return results;
  const at::Tensor indices = live.nonzero().squeeze(1);
  check.require(indices.size(0) <= capacity, "capacity", capacity, "hold the map's ",
                indices.size(0), " keys");
  for (size_t i = 0; i < storage.size(); ++i) {
    const at::Tensor rows = storage[i].detach().index_select(0, indices);
    results[i].slice(0, 0, indices.size(0)).copy_(rows);
  }
  return results;
}

}  // namespace

HashState create(int64_t dim, int64_t capacity, at::ScalarType dtype, c10::Device device) {
  check_sizes(ArgumentChecker("hash_create"), dim, capacity, dtype);
  const auto make = [&](at::IntArrayRef sizes, at::ScalarType type) {
    return at::empty(sizes, at::dtype(type).device(device));
  };
  const int64_t words = dim * (dtype == at::kLong ? 2 : 1);
  HashState state{make({slots_for(capacity), slot_width(words)}, at::kInt),
                  make({capacity, dim}, dtype), make({capacity}, at::kBool),
                  make({capacity}, at::kInt), make({kMetaValues}, at::kLong)};
  prefer_huge_pages(std::get<0>(state));
  std::apply(hash_clear_, state);
  return state;
}

void require_permutation(const ArgumentChecker& check, const at::Tensor& order) {
  const int64_t capacity = order.size(0);
  require_intact(check, order.ge(0).logical_and(order.lt(capacity)).all().item<bool>(),
                 "an index lies outside the capacity");
  at::Tensor is_listed = at::zeros_like(order, at::kBool);
  require_intact(check, is_listed.index_fill_(0, order, true).all().item<bool>(),
                 "the used and the free indices do not cover the capacity once");
}

Contents contents_of(const ArgumentChecker& check, const State& state) {
  const int64_t size = checked_meta(check, state).size;
  const auto [keys, indices] = items(state.keys, *state.live);
  require_intact(check, indices.size(0) == size, "its size is not the number of its keys");
  const at::Tensor order = at::cat({indices, state.heap->slice(0, size)});
  require_permutation(check, order);
  return {keys, order};
}

// Inserting hands out the indices in the heap's order, so each key gets its own back.
HashState rebuilt(const ArgumentChecker& check, const Contents& contents, int64_t capacity,
                  at::ScalarType dtype) {
  HashState state = create(contents.keys.size(1), capacity, dtype, contents.keys.device());
  if (contents.order.defined()) {
    std::get<3>(state).slice(0, 0, contents.order.size(0)).copy_(contents.order);
  }
  const at::Tensor is_new = std::get<1>(insert_all(state, contents.keys));
  require_intact(check, is_new.all().item<bool>(), "it holds a key twice");
  return state;
}

at::Tensor distinct(const at::Tensor& rows, at::ScalarType dtype) {
  const HashState seen = create(rows.size(1), std::clamp<int64_t>(rows.size(0), 1, kMaxCapacity),
                                dtype, rows.device());
  insert_all(seen, rows, rows.size(0) > kMaxCapacity || rows.scalar_type() != dtype);
  return std::get<1>(seen).slice(0, 0, std::get<4>(seen)[kSizeOffset].item<int64_t>());
}

int64_t count_new(const State& state, const at::Tensor& query) {
  const at::Tensor found = std::get<1>(hash_find(*state.slots, state.keys, *state.meta, query));
  const at::Tensor missing = query.index_select(0, found.logical_not().nonzero().squeeze(1));
  return distinct(missing, state.keys.scalar_type()).size(0);
}

}  // namespace hash_ops::whole_map

HashState hash_create(int64_t dim, int64_t capacity, at::ScalarType dtype, c10::Device device) {
  return call<hash_create>(dim, capacity, dtype, device);
}

template <>
Implementation<hash_create> implementation() {
  return {.composite_implicit = hash_ops::whole_map::create};
}

HashItems hash_items(const at::Tensor& keys, const at::Tensor& live) {
  return call<hash_items>(keys, live);
}

template <>
Implementation<hash_items> implementation() {
  return {.composite_implicit = hash_ops::whole_map::items};
}

HashEntries hash_entries(const at::Tensor& keys, const at::Tensor& live, at::TensorList storage) {
  return call<hash_entries>(keys, live, storage);
}

template <>
Implementation<hash_entries> implementation() {
  return {.composite_implicit = hash_ops::whole_map::entries};
}

std::vector<at::Tensor> hash_copy(const at::Tensor& keys, at::TensorList tensors) {
  return call<hash_copy>(keys, tensors);
}

template <>
Implementation<hash_copy> implementation() {
  return {.composite_explicit = hash_ops::whole_map::copy, .skips_autograd = true};
}

at::Tensor hash_counts(const at::Tensor& keys, const at::Tensor& meta) {
  return call<hash_counts>(keys, meta);
}

template <>
Implementation<hash_counts> implementation() {
  return {.composite_explicit = hash_ops::whole_map::counts, .skips_autograd = true};
}

HashState hash_resize(const at::Tensor& keys, const at::Tensor& live, const at::Tensor& heap,
                      const at::Tensor& meta, int64_t capacity, bool compact) {
  return call<hash_resize>(keys, live, heap, meta, capacity, compact);
}

template <>
Implementation<hash_resize> implementation() {
  return {.composite_explicit = hash_ops::whole_map::resize, .skips_autograd = true};
}

std::vector<at::Tensor> hash_compact_values(const at::Tensor& keys, const at::Tensor& live,
                                            int64_t capacity, at::TensorList storage,
                                            at::TensorList new_storage) {
  return call<hash_compact_values>(keys, live, capacity, storage, new_storage);
}

template <>
Implementation<hash_compact_values> implementation() {
  return {.composite_explicit = hash_ops::whole_map::compact_values, .skips_autograd = true};
}

}  // namespace sceneops
