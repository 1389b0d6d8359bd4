#include "ops/sparse/host.h"

namespace sceneops::sparse_ops {
namespace {

// Checks a grid's sizes, and that its keys cannot overflow. `name` is what messages call it.
void check_grid(const ArgumentChecker& check, std::string_view name,
                c10::SymIntArrayRef spatial_shape, const c10::SymInt& batch_size) {
  auto cells = max<int64_t>(batch_size.maybe_as_int().value_or(1), 1);
  for (const c10::SymInt& size : spatial_shape) {
    check.require(is_at_least(size, 1) && is_at_most(size, INT32_MAX), name, spatial_shape,
                  "have sizes between 1 and ", INT32_MAX);
    check.require(!__builtin_mul_overflow(cells, size.maybe_as_int().value_or(1), &cells), name,
                  spatial_shape, "have fewer than 2^63 cells in a batch of ", batch_size);
  }
}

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

}  // namespace

void check_weight(const ArgumentChecker& check, const at::Tensor& weight, const c10::SymInt& taps,
                  const c10::SymInt& in_channels) {
  c10::SymInt given_taps = 1;
  for (int64_t axis = 1; axis < weight.dim() - 1; ++axis) given_taps *= weight.sym_size(axis);
  check.require(weight.dim() >= 3 && weight.dim() <= 2 + kAxes &&
                    are_equal(weight.sym_size(-1), in_channels) && are_equal(given_taps, taps),
                "weight", weight.sym_sizes(), "have the layout (out_channels, *kernel_size, ",
                "in_channels), with ", taps, " taps and ", in_channels, " input channels");
  check_channels(check, "weight", weight.sym_sizes());
}

void check_sites(const ArgumentChecker& check, const at::Tensor& sites,
                 c10::SymIntArrayRef spatial_shape, const c10::SymInt& batch_size) {
  const int64_t axes = std::ssize(spatial_shape);
  check.require(axes == 2 || axes == 3, "spatial_shape", spatial_shape, "have 2 or 3 sizes");
  check.require(sites.dim() == 2 && are_equal(sites.sym_size(1), 1 + axes), "sites",
                sites.sym_sizes(), "have shape (N, ", 1 + axes, ") as batch, ",
                axes == 3 ? "z, y, x" : "y, x");
  check.dtype("sites", sites, at::kInt);
  check_row_count(check, "sites", sites);
  check.between("batch_size", batch_size, 0, INT32_MAX);
  check_grid(check, "spatial_shape", spatial_shape, batch_size);
}

void check_sparse_tensor(const ArgumentChecker& check, const at::Tensor& features,
                         const at::Tensor& sites, c10::SymIntArrayRef spatial_shape,
                         const c10::SymInt& batch_size) {
  check_sites(check, sites, spatial_shape, batch_size);
  check_features(check, features);
  check.require(has_rows_of(features, sites), "features", features.sym_sizes(),
                "have a row for each of sites, ", sites.sym_sizes());
  check.same_device("sites", sites, "features", features);
}

Grid grid_of(c10::SymIntArrayRef spatial_shape, const c10::SymInt& batch_size) {
  Grid grid{static_cast<int>(spatial_shape.size()), batch_size.expect_int(), {1, 1, 1}};
  for (int axis = 0; axis < grid.axes; ++axis) {
    grid.size[kAxes - grid.axes + axis] = spatial_shape[axis].expect_int();
  }
  return grid;
}

Window submanifold_window(const ArgumentChecker& check, size_t axes, at::IntArrayRef kernel_size,
                          at::IntArrayRef dilation) {
  Window window = checked_window(check, axes, kernel_size, dilation);
  check.require(window.taps() % 2 == 1, "kernel_size", kernel_size, "be odd");
  for (int axis = 0; axis < kAxes; ++axis) {
    window.padding[axis] = window.size[axis] / 2 * window.dilation[axis];
  }
  return window;
}

StridedLayer strided_layer(const ArgumentChecker& check, c10::SymIntArrayRef spatial_shape,
                           const c10::SymInt& batch_size, at::IntArrayRef kernel_size,
                           at::IntArrayRef stride, at::IntArrayRef padding,
                           at::IntArrayRef dilation) {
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
  return layer;
}

}  // namespace sceneops::sparse_ops
