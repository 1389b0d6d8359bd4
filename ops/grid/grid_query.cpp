// grid_query, and _grid_locate beneath it, which looks up each position's block in the hash map.

#include "ops/common/torch/launch.h"
#include "ops/common/torch/operator.h"
#include "ops/grid/checks.h"
#include "ops/grid/grid.h"
#include "ops/grid/kernels.h"

namespace sceneops {
namespace grid_ops {
namespace {

GridQuery query_composite(const at::Tensor& x, const at::Tensor& slots, const at::Tensor& keys,
                          const at::Tensor& meta, int64_t grid_dim) {
  const at::Tensor cells = checked_positions(ArgumentChecker("grid_query"), "x", x);
  const at::Tensor detached = cells.detach();
  const auto [block_indices, cell_indices, masks] =
      _grid_locate(detached, slots, keys, meta, grid_dim);
  const at::Tensor offsets = cells.sub(detached.floor());
  return {block_indices, cell_indices, x.is_floating_point() ? offsets : offsets.to(at::kFloat),
          masks};
}

TensorTriple locate_kernel(const at::Tensor& x, const at::Tensor& slots, const at::Tensor& keys,
                           const at::Tensor& meta, int64_t grid_dim) {
  const ArgumentChecker check("grid_query");
  const hash_ops::State map{&slots, keys, nullptr, nullptr, &meta};
  const at::Tensor positions = checked_positions(check, "x", x).contiguous();
  check_geometry(check, {grid_dim});
  check_map(check, map);
  check.same_device("x", x, "keys", keys);

  const at::Tensor block_indices = allocate({x.sym_size(0)}, at::kLong, x);
  const at::Tensor cell_indices = allocate({x.sym_size(0)}, at::kLong, x);
  const at::Tensor masks = allocate({x.sym_size(0)}, at::kBool, x);
  if (x.is_meta()) return {block_indices, cell_indices, masks};

  const LocateParams params{points_of(positions, {grid_dim}), map.table(check),
                            address<int64_t>(block_indices), address<int64_t>(cell_indices),
                            address<bool>(masks)};
  if (x.size(0) > 0) on_device(x.device(), [&](auto device) { locate(device, params); });
  return {block_indices, cell_indices, masks};
}

}  // namespace
}  // namespace grid_ops

GridQuery grid_query(const at::Tensor& x, const at::Tensor& slots, const at::Tensor& keys,
                     const at::Tensor& meta, int64_t grid_dim) {
  return call<grid_query>(x, slots, keys, meta, grid_dim);
}

template <>
Implementation<grid_query> implementation() {
  return {.composite_implicit = grid_ops::query_composite};
}

TensorTriple _grid_locate(const at::Tensor& x, const at::Tensor& slots, const at::Tensor& keys,
                          const at::Tensor& meta, int64_t grid_dim) {
  return call<_grid_locate>(x, slots, keys, meta, grid_dim);
}

template <>
Implementation<_grid_locate> implementation() {
  return {.kernel = grid_ops::locate_kernel, .skips_autograd = true};
}

}  // namespace sceneops
