// The three operators that make neighbour maps.

#include <ATen/ops/_assert_async.h>

#include "ops/common/torch/capture.h"
#include "ops/common/torch/operator.h"
#include "ops/sparse/site_set.h"
#include "ops/sparse/sparse.h"

namespace sceneops {
namespace sparse_ops {
namespace {

c10::SymDimVector checked_map_shape(const ArgumentChecker& check, const at::Tensor& sites,
                                    at::IntArrayRef kernel_size, const Window& window) {
  c10::SymDimVector shape{sites.sym_size(0), window.taps()};
  check.result_fits("kernel_size", kernel_size, shape, sizeof(int), sites.device());
  return shape;
}

at::Tensor submanifold_kernel(const at::Tensor& sites, c10::SymIntArrayRef spatial_shape,
                              c10::SymInt batch_size, at::IntArrayRef kernel_size,
                              at::IntArrayRef dilation) {
  const ArgumentChecker check("submanifold_neighbors");
  check_sites(check, sites, spatial_shape, batch_size);
  const Window window = submanifold_window(check, spatial_shape.size(), kernel_size, dilation);
  const c10::SymDimVector shape = checked_map_shape(check, sites, kernel_size, window);
  if (sites.is_meta()) return allocate(shape, at::kInt, sites);

  SiteSet set(check, sites, grid_of(spatial_shape, batch_size));
  at::Tensor neighbors = set.neighbors_in(set, window);
  set.check_or_defer();
  return neighbors;
}

StridedLayer checked_layer(const at::Tensor& sites, c10::SymIntArrayRef spatial_shape,
                           const c10::SymInt& batch_size, at::IntArrayRef kernel_size,
                           at::IntArrayRef stride, at::IntArrayRef padding,
                           at::IntArrayRef dilation) {
  const ArgumentChecker check("strided_neighbors");
  check_sites(check, sites, spatial_shape, batch_size);
  StridedLayer layer =
      strided_layer(check, spatial_shape, batch_size, kernel_size, stride, padding, dilation);
  const int64_t windows = Reach(layer.window).most_windows;
  check.require(is_at_most(sites.sym_size(0), kMostRows / windows), "sites", sites.sym_sizes(),
                "have at most ", kMostRows / windows, " rows if each can lie in ", windows,
                " windows");
  // Either device needs at least this much for each window.
  check.result_fits("kernel_size", kernel_size, {sites.sym_size(0), windows}, 2 * sizeof(int64_t),
                    sites.device());
  return layer;
}

void check_strided(const at::Tensor& sites, c10::SymIntArrayRef spatial_shape,
                   c10::SymInt batch_size, at::IntArrayRef kernel_size, at::IntArrayRef stride,
                   at::IntArrayRef padding, at::IntArrayRef dilation) {
  checked_layer(sites, spatial_shape, batch_size, kernel_size, stride, padding, dilation);
}

std::tuple<at::Tensor, at::Tensor> strided_kernel(const at::Tensor& sites,
                                                  c10::SymIntArrayRef spatial_shape,
                                                  c10::SymInt batch_size,
                                                  at::IntArrayRef kernel_size,
                                                  at::IntArrayRef stride, at::IntArrayRef padding,
                                                  at::IntArrayRef dilation) {
  const ArgumentChecker check("strided_neighbors");
  const StridedLayer layer =
      checked_layer(sites, spatial_shape, batch_size, kernel_size, stride, padding, dilation);
  check_not_capturing(check.operator_name(), sites.device(), "compat.spconv.FusedBackbone");

  const SiteSet inputs(check, sites, grid_of(spatial_shape, batch_size));
  SiteSet reached(inputs, layer.window, grid_of(layer.result_shape, batch_size), kMostRows);
  reached.wait();
  checked_map_shape(check, reached.sites(), kernel_size, layer.window);
  return {reached.sites(), reached.neighbors_in(inputs, layer.window)};
}

// Those that are not absent, as a scalar on the device of `near`.
at::Tensor count_entries(const NeighborMap& map, const at::Tensor& near) {
  const at::Tensor counts = allocate({map.rows}, at::kInt, near);
  run_step(near, {map.rows}, 1, CountNeighbors{map, address<int>(counts)});
  return counts.sum();
}

at::Tensor invert_kernel(const at::Tensor& neighbors, c10::SymInt inputs) {
  const ArgumentChecker check("invert_neighbors");
  check_map(check, "neighbors", neighbors);
  check.between("inputs", inputs, 0, kMostRows);
  const c10::SymDimVector shape{inputs, neighbors.sym_size(1)};
  check.result_fits("inputs", inputs, shape, sizeof(int), neighbors.device());
  at::Tensor inverse = allocate(shape, at::kInt, neighbors);
  if (neighbors.is_meta()) return inverse;

  const at::Tensor entries = neighbors.contiguous();
  const NeighborMap map = map_of(entries, inverse.size(0));
  inverse.fill_(kAbsent);
  run_step(entries, {map.rows}, map.taps, Invert{map, address<int>(inverse)});
  // Repeats overwrite each other, which leaves the inverse with fewer entries.
  const at::Tensor repeats =
      count_entries(map, entries).sub(count_entries(map_of(inverse, map.rows), inverse));
  if (may_synchronize(entries.device())) {
    const auto count = repeats.item<int64_t>();
    check.require(count == 0, "neighbors", c10::str(count, " repeated entries"),
                  "hold an input at most once in each column to have an inverse or a gradient");
  } else {
    // Nobody collects the deferred checks of a training step, whose gradient would be wrong.
    at::_assert_async(repeats.eq(0), "sceneops::invert_neighbors: an input is twice in one column");
  }
  return inverse;
}

}  // namespace
}  // namespace sparse_ops

at::Tensor submanifold_neighbors(const at::Tensor& sites, c10::SymIntArrayRef spatial_shape,
                                 c10::SymInt batch_size, at::IntArrayRef kernel_size,
                                 at::IntArrayRef dilation) {
  return call<submanifold_neighbors>(sites, spatial_shape, batch_size, kernel_size, dilation);
}

template <>
Implementation<submanifold_neighbors> implementation() {
  return {.kernel = sparse_ops::submanifold_kernel, .skips_autograd = true};
}

std::tuple<at::Tensor, at::Tensor> strided_neighbors(
    const at::Tensor& sites, c10::SymIntArrayRef spatial_shape, c10::SymInt batch_size,
    at::IntArrayRef kernel_size, at::IntArrayRef stride, at::IntArrayRef padding,
    at::IntArrayRef dilation) {
  return call<strided_neighbors>(sites, spatial_shape, batch_size, kernel_size, stride, padding,
                                 dilation);
}

template <>
Implementation<strided_neighbors> implementation() {
  return {.kernel = sparse_ops::strided_kernel,
          .skips_autograd = true,
          .check = sparse_ops::check_strided};
}

at::Tensor invert_neighbors(const at::Tensor& neighbors, c10::SymInt inputs) {
  return call<invert_neighbors>(neighbors, inputs);
}

template <>
Implementation<invert_neighbors> implementation() {
  return {.kernel = sparse_ops::invert_kernel, .skips_autograd = true};
}

}  // namespace sceneops
