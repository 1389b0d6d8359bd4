#include "ops/hash/whole_map.h"

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>
#include <sys/mman.h>

#include "ops/hash/rows.h"

namespace sceneops::hash_ops::whole_map {
namespace {

constexpr int64_t kSizePlace = offsetof(Meta, size) / sizeof(int64_t);
constexpr int64_t kFailedInsertsPlace = offsetof(Meta, failed_inserts) / sizeof(int64_t);

at::Tensor count_tensor(int64_t count, const at::Tensor& keys) {
  return at::full({}, count, keys.options().dtype(at::kLong));
}

HashInsertion insert_all(const HashState& state, const at::Tensor& rows, bool check = true) {
  const auto& [slots, keys, live, heap, meta] = state;
  return hash_insert_(slots, keys, live, heap, meta, rows, check);
}

// The live keys, and every index: theirs, ascending, and then the free ones in order.
struct Contents {
  at::Tensor keys;
  at::Tensor order;
};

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

void clear_all(const ArgumentChecker& check, const State& state, at::TensorList storage) {
  check_state(check, state);
  check_storage(check, state, storage);
  if (state.keys.is_meta()) return;
  const at::NoGradGuard no_grad;
  announce_eviction(state);
  const std::vector<at::Tensor> targets = with_training_state(check, state, storage);
  for (const at::Tensor* part : {state.slots, &state.keys, state.live, state.meta}) part->zero_();
  at::Tensor free_indices = *state.heap;
  at::arange_out(free_indices, free_indices.size(0));
  (*state.meta)[0].fill_(kSealedVersion);
  for (const at::Tensor& rows : targets) rows.zero_();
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

void clear(Part slots, Part keys, Part live, Part heap, Part meta) {
  clear_all(ArgumentChecker("hash_clear_"), {&slots, keys, &live, &heap, &meta, Access::kWrite},
            {});
}

void clear_values(Part slots, Part keys, Part live, Part heap, Part meta, at::TensorList storage) {
  clear_all(ArgumentChecker("hash_clear_values_"),
            {&slots, keys, &live, &heap, &meta, access_to_erase(storage)}, storage);
}

HashItems items(Part keys, Part live) {
  const State state{nullptr, keys, &live, nullptr, nullptr};
  check_state(ArgumentChecker("hash_items"), state);
  const at::Tensor indices = live.nonzero().squeeze(1);
  return {keys.index_select(0, indices), indices};
}

HashEntries entries(Part keys, Part live, at::TensorList storage) {
  const ArgumentChecker check("hash_entries");
  const State state{nullptr, keys, &live, nullptr, nullptr};
  check_state(check, state);
  check_rows(check, state, storage);
  const auto [held, indices] = items(keys, live);
  std::vector<at::Tensor> values;
  for (const at::Tensor& rows : storage) values.push_back(rows.detach().index_select(0, indices));
  return {held, indices, values};
}

std::vector<at::Tensor> copy(Part keys, at::TensorList tensors) {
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

at::Tensor distinct(const at::Tensor& rows, at::ScalarType dtype) {
  const HashState seen = create(rows.size(1), std::clamp<int64_t>(rows.size(0), 1, kMaxCapacity),
                                dtype, rows.device());
  insert_all(seen, rows, rows.size(0) > kMaxCapacity || rows.scalar_type() != dtype);
  return std::get<1>(seen).slice(0, 0, std::get<4>(seen)[kSizePlace].item<int64_t>());
}

int64_t count_new(Part slots, Part keys, Part meta, const at::Tensor& query) {
  const at::Tensor missing = std::get<1>(hash_find(slots, keys, meta, query)).logical_not();
  return distinct(query.index_select(0, missing.nonzero().squeeze(1)), keys.scalar_type()).size(0);
}

int64_t capacity_needed(const ArgumentChecker& check, const State& state, const at::Tensor& query) {
  const int64_t capacity = state.keys.size(0);
  const int64_t room = capacity - checked_meta(check, state).size;
  if (query.size(0) <= room) return capacity;
  const int64_t lacking = count_new(*state.slots, state.keys, *state.meta, query) - room;
  return lacking > 0 ? min(capacity + max(lacking, capacity), kMaxCapacity) : capacity;
}

at::Tensor counts(Part keys, Part meta) {
  const ArgumentChecker check("hash_counts");
  const State state{nullptr, keys, nullptr, nullptr, &meta};
  check_state(check, state);
  if (!keys.is_meta()) checked_meta(check, state);
  return at::stack({meta[kSizePlace], meta[kFailedInsertsPlace]});
}

at::Tensor capacity_for(Part slots, Part keys, Part meta, const at::Tensor& query) {
  const ArgumentChecker check("hash_capacity_for");
  const State state{&slots, keys, nullptr, nullptr, &meta};
  check_query(check, state, query);
  return count_tensor(keys.is_meta() ? 0 : capacity_needed(check, state, query), keys);
}

HashState resize(Part keys, Part live, Part heap, Part meta, int64_t capacity, bool compact) {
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
  std::get<4>(resized)[kFailedInsertsPlace].copy_(meta[kFailedInsertsPlace]);
  return resized;
}

std::vector<at::Tensor> compact_values(Part keys, Part live, int64_t capacity,
                                       at::TensorList storage, at::TensorList new_storage) {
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

HashCheckpoint pack(Part keys, Part live, Part heap, Part meta) {
  const ArgumentChecker check("hash_pack");
  const State state{nullptr, keys, &live, &heap, &meta};
  check_state(check, state);
  const at::Tensor all_heap = at::zeros_like(heap, at::MemoryFormat::Contiguous);
  const at::Tensor all_keys = at::zeros_like(keys, at::MemoryFormat::Contiguous);
  const at::Tensor indices = at::zeros_like(all_heap, at::kLong);
  const at::Tensor count = at::zeros({1}, heap.options());
  if (!keys.is_meta()) {
    const Contents contents = contents_of(check, state);
    const int64_t size = contents.keys.size(0);
    all_heap.copy_(contents.order);
    all_keys.slice(0, 0, size).copy_(contents.keys);
    indices.slice(0, 0, size).copy_(contents.order.slice(0, 0, size));
    count.fill_(size);
  }
  return {all_heap, all_keys, indices, count};
}

HashState unpack(Part heap, Part keys, Part indices, Part size, at::ScalarType dtype) {
  const ArgumentChecker check("hash_unpack");
  check_checkpoint(check, heap, keys, indices, size);
  const int64_t capacity = keys.sym_size(0).guard_int(__FILE__, __LINE__);
  const int64_t dim = keys.sym_size(1).guard_int(__FILE__, __LINE__);
  check_sizes(check, dim, capacity, dtype);
  if (keys.is_meta()) return create(dim, capacity, dtype, keys.device());
  const auto count = size.item<int64_t>();
  require_intact(check, is_inside(count, capacity + 1), "its size lies outside the capacity");
  const at::Tensor order = at::cat({indices.slice(0, 0, count), heap.slice(0, count)});
  require_permutation(check, order);
  return rebuilt(check, {keys.slice(0, 0, count), order}, capacity, dtype);
}

at::Tensor verify(Part slots, Part keys, Part live, Part heap, Part meta) {
  const ArgumentChecker check("hash_verify");
  const State state{&slots, keys, &live, &heap, &meta};
  check_state(check, state);
  if (keys.is_meta()) return count_tensor(0, keys);
  const Meta stated = checked_meta(check, state);
  const Contents contents = contents_of(check, state);
  const at::Tensor refs = slots.select(1, 0);
  require_intact(check,
                 refs.eq(kTombstone).sum().item<int64_t>() == stated.tombstones &&
                     refs.ne(kEmpty).sum().item<int64_t>() == stated.size + stated.tombstones,
                 "its table disagrees with its counts");
  const auto [indices, found] = hash_find(slots, keys, meta, contents.keys);
  require_intact(check,
                 found.all().item<bool>() && indices.equal(contents.order.slice(0, 0, stated.size)),
                 "its table disagrees with its keys");
  return count_tensor(stated.size, keys);
}

}  // namespace sceneops::hash_ops::whole_map
