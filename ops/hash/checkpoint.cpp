// hash_pack and hash_unpack convert a map to and from its compact checkpoint form, and hash_verify
// checks one that was loaded as it lay. hash_assign_, in growth.cpp, puts it into an existing map.

#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include "ops/common/torch/operator.h"
#include "ops/hash/checks.h"
#include "ops/hash/hash.h"
#include "ops/hash/whole_map.h"

namespace sceneops {
namespace hash_ops::whole_map {
namespace {

HashCheckpoint pack(const at::Tensor& keys, const at::Tensor& live, const at::Tensor& heap,
                    const at::Tensor& meta) {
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

HashState unpack(const at::Tensor& heap, const at::Tensor& keys, const at::Tensor& indices,
                 const at::Tensor& size, at::ScalarType dtype) {
  const ArgumentChecker check("hash_unpack");
  check_keys(check, keys);
  check_part(check, "heap", &heap, at::kInt, {keys.sym_size(0)}, keys);
  check_part(check, "indices", &indices, at::kLong, {keys.sym_size(0)}, keys);
  check_part(check, "size", &size, at::kInt, {1}, keys);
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

at::Tensor verify(const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& live,
                  const at::Tensor& heap, const at::Tensor& meta) {
  const ArgumentChecker check("hash_verify");
  const State state{&slots, keys, &live, &heap, &meta};
  check_state(check, state);
  if (keys.is_meta()) return meta.new_zeros({});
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
  return meta.new_full({}, stated.size);
}

}  // namespace
}  // namespace hash_ops::whole_map

HashCheckpoint hash_pack(const at::Tensor& keys, const at::Tensor& live, const at::Tensor& heap,
                         const at::Tensor& meta) {
  return call<hash_pack>(keys, live, heap, meta);
}

template <>
Implementation<hash_pack> implementation() {
  return {.composite_explicit = hash_ops::whole_map::pack, .skips_autograd = true};
}

HashState hash_unpack(const at::Tensor& heap, const at::Tensor& keys, const at::Tensor& indices,
                      const at::Tensor& size, at::ScalarType dtype) {
  return call<hash_unpack>(heap, keys, indices, size, dtype);
}

template <>
Implementation<hash_unpack> implementation() {
  return {.composite_explicit = hash_ops::whole_map::unpack, .skips_autograd = true};
}

at::Tensor hash_verify(const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& live,
                       const at::Tensor& heap, const at::Tensor& meta) {
  return call<hash_verify>(slots, keys, live, heap, meta);
}

template <>
Implementation<hash_verify> implementation() {
  return {.composite_explicit = hash_ops::whole_map::verify, .skips_autograd = true};
}

}  // namespace sceneops
