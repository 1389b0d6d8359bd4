// The three operators that make neighbour maps.

#include <ATen/ops/_assert_async.h>
#include <ATen/ops/_unique.h>

#include "ops/common/torch/capture.h"
#include "ops/common/torch/operator.h"
#include "ops/sparse/host.h"
#include "ops/sparse/sparse.h"

namespace sceneops {
namespace sparse_ops {
namespace {

void check_option(const ArgumentChecker& check, std::string_view name, at::IntArrayRef values,
                  size_t axes, int64_t least) {
  check.require(values.size() == axes, name, values, "have ", axes, " values, like spatial_shape");
  for (const int64_t value : values) check.between(name, value, least, INT32_MAX);
}

// With a stride of 1 and no padding.
Window checked_window(const ArgumentChecker& check, size_t axes, at::IntArrayRef kernel_size,
                      at::IntArrayRef dilation) {
  check_option(check, "kernel_size", kernel_size, axes, 1);
  check_option(check, "dilation", dilation, axes, 1);
  Window window{{1, 1, 1}, {1, 1, 1}, {0, 0, 0}, {1, 1, 1}};
  for (size_t axis = 0; axis < axes; ++axis) {
    window.size[kAxes - axes + axis] = kernel_size[axis];
    window.dilation[kAxes - axes + axis] = dilation[axis];
    check.require(window.taps() <= kMostTaps, "kernel_size", kernel_size, "have at most ",
                  kMostTaps, " taps");
  }
  return window;
}

at::Tensor allocate_map(const ArgumentChecker& check, const at::Tensor& sites,
                        at::IntArrayRef kernel_size, const Window& window) {
  const c10::SymDimVector shape{sites.sym_size(0), window.taps()};
  check.result_fits("kernel_size", kernel_size, shape, sizeof(int), sites.device());
  return allocate(shape, at::kInt, sites);
}

at::Tensor submanifold_kernel(const at::Tensor& sites, c10::SymIntArrayRef spatial_shape,
                              c10::SymInt batch_size, at::IntArrayRef kernel_size,
                              at::IntArrayRef dilation) {
  const ArgumentChecker check("submanifold_neighbors");
  check_sites(check, sites, spatial_shape, batch_size);
  Window window = checked_window(check, spatial_shape.size(), kernel_size, dilation);
  check.require(window.taps() % 2 == 1, "kernel_size", kernel_size, "be odd");
  for (int axis = 0; axis < kAxes; ++axis) {
    window.padding[axis] = window.size[axis] / 2 * window.dilation[axis];
  }
  at::Tensor neighbors = allocate_map(check, sites, kernel_size, window);
  if (sites.is_meta()) return neighbors;

  const at::Tensor rows = sites.contiguous();
  const SortedSites sorted(check, rows, grid_of(spatial_shape, batch_size));
  const SiteIndex index = sorted.index();
  const NeighborParams params{index,      window,      address<int>(rows),
                              index.rows, index.count, address<int>(neighbors)};
  on_device(sites.device(), [&](auto device) { find_neighbors(device, params); });
  return neighbors;
}

struct StridedLayer {
  Window window;
  c10::SymDimVector result_shape;
};

StridedLayer checked_layer(const at::Tensor& sites, c10::SymIntArrayRef spatial_shape,
                           const c10::SymInt& batch_size, at::IntArrayRef kernel_size,
                           at::IntArrayRef stride, at::IntArrayRef padding,
                           at::IntArrayRef dilation) {
  const ArgumentChecker check("strided_neighbors");
  check_sites(check, sites, spatial_shape, batch_size);
  const size_t axes = spatial_shape.size();
  StridedLayer layer{checked_window(check, axes, kernel_size, dilation), {}};
  check_option(check, "stride", stride, axes, 1);
  check_option(check, "padding", padding, axes, 0);
  for (size_t axis = 0; axis < axes; ++axis) {
    layer.window.stride[kAxes - axes + axis] = stride[axis];
    layer.window.padding[kAxes - axes + axis] = padding[axis];
    const int64_t least = (kernel_size[axis] - 1) * dilation[axis] + 1 - 2 * padding[axis];
    check.require(is_at_least(spatial_shape[axis], least), "spatial_shape", spatial_shape,
                  "hold a window of kernel_size ", kernel_size, " and dilation ", dilation,
                  " after padding ", padding);
    layer.result_shape.push_back((spatial_shape[axis] - least) / stride[axis] + 1);
  }
  check_grid(check, "the result's spatial shape", layer.result_shape, batch_size);
  const int64_t windows = Reach(layer.window).most_windows;
  check.require(is_at_most(sites.sym_size(0), kMostRows / windows), "sites", sites.sym_sizes(),
                "have at most ", kMostRows / windows, " rows if each can lie in ", windows,
                " windows");
  // The windows' keys, and as many again to sort them.
  check.result_fits("kernel_size", kernel_size, {sites.sym_size(0), windows}, 2 * sizeof(int64_t),
                    sites.device());
  return layer;
}

void check_strided(const at::Tensor& sites, c10::SymIntArrayRef spatial_shape,
                   c10::SymInt batch_size, at::IntArrayRef kernel_size, at::IntArrayRef stride,
                   at::IntArrayRef padding, at::IntArrayRef dilation) {
  checked_layer(sites, spatial_shape, batch_size, kernel_size, stride, padding, dilation);
}

// The sites of `result_grid` whose windows hold one of the contiguous `sites`, in ascending order.
at::Tensor reached_sites(const at::Tensor& sites, const Window& window, const Grid& result_grid) {
  if (sites.size(0) == 0) return allocate(sites.sym_sizes(), at::kInt, sites);
  const Reach reach(window);
  at::Tensor keys = allocate({sites.size(0) * reach.most_windows}, at::kLong, sites);
  run_step(sites, sites.size(0), 1,
           ListWindows{result_grid, reach, address<int>(sites), address<int64_t>(keys)});
  if (sites.is_cpu()) {
    const int64_t largest = result_grid.batch_size * result_grid.cells_in_sample() - 1;
    keys =
        keys.narrow(0, 0, keep_distinct_keys(Cpu(), address<int64_t>(keys), keys.size(0), largest));
  } else {
    keys = std::get<0>(at::_unique(keys.masked_select(keys.ne(kNoKey)), /*sorted=*/true));
  }
  at::Tensor reached = allocate({keys.size(0), sites.size(1)}, at::kInt, sites);
  run_step(sites, keys.size(0), 1,
           WriteSite{result_grid, address<int64_t>(keys), address<int>(reached)});
  return reached;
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
  check_not_capturing(check.operator_name(), sites.device());

  const at::Tensor rows = sites.contiguous();
  const SortedSites sorted(check, rows, grid_of(spatial_shape, batch_size));
  const at::Tensor reached =
      reached_sites(rows, layer.window, grid_of(layer.result_shape, batch_size));
  const at::Tensor neighbors = allocate_map(check, reached, kernel_size, layer.window);
  const NeighborParams params{sorted.index(), layer.window,    address<int>(reached),
                              nullptr,        reached.size(0), address<int>(neighbors)};
  on_device(sites.device(), [&](auto device) { find_neighbors(device, params); });
  return {reached, neighbors};
}

// Those that are not absent, as a scalar on the device of `near`.
at::Tensor count_entries(const NeighborMap& map, const at::Tensor& near) {
  const at::Tensor counts = allocate({map.rows}, at::kInt, near);
  run_step(near, map.rows, 1, CountNeighbors{map, address<int>(counts)});
  return counts.sum();
}

at::Tensor invert_kernel(const at::Tensor& neighbors, c10::SymInt inputs) {
  const ArgumentChecker check("invert_neighbors");
  check_map(check, "neighbors", neighbors);
  check.require(is_at_least(inputs, 0) && is_at_most(inputs, kMostRows), "inputs", inputs,
                "lie between 0 and ", kMostRows);
  const c10::SymDimVector shape{inputs, neighbors.sym_size(1)};
  check.result_fits("inputs", inputs, shape, sizeof(int), neighbors.device());
  at::Tensor inverse = allocate(shape, at::kInt, neighbors);
  if (neighbors.is_meta()) return inverse;

  const at::Tensor entries = neighbors.contiguous();
  const NeighborMap map = map_of(entries, inverse.size(0));
  inverse.fill_(kAbsent);
  run_step(entries, map.rows, map.taps, Invert{map, address<int>(inverse)});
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
