// grid_convolution, a depthwise convolution over the live blocks, and its separable variants
// grid_gaussian_filter and grid_gaussian_filter_.

#include "ops/common/torch/operator.h"
#include "ops/grid/reconstruction.h"
#include "ops/grid/reconstruction/checks.h"
#include "ops/grid/reconstruction/kernels.h"

namespace sceneops {
namespace grid_ops {
namespace {

bool is_window(const c10::SymInt& size) {
  return size > 0 && size <= kMaxWindow && size % 2 == 1;
}

// set_window(params) fills in the window, and its weights or taps.
template <class SetWindow>
at::Tensor run_filter(const Grid& grid, const at::Tensor& inputs, const SetWindow& set_window) {
  const at::Tensor outputs = allocate(inputs.sym_sizes(), opmath_type(inputs), inputs);
  if (inputs.is_meta()) return outputs.to(inputs.scalar_type());

  const at::Tensor source = contiguous_opmath(inputs.detach());
  FilterParams params{grid.volume(), address<void>(source), address<void>(outputs),
                      dtype_of(source), source.size(2)};
  set_window(params);
  if (params.channels > 0) on_device(inputs.device(), [&](auto device) { filter(device, params); });
  return outputs.to(inputs.scalar_type());
}

at::Tensor convolution_kernel(const at::Tensor& inputs, const at::Tensor& weights,
                              const at::Tensor& slots, const at::Tensor& keys,
                              const at::Tensor& live, const at::Tensor& meta, int64_t grid_dim) {
  const Grid grid("grid_convolution", slots, keys, live, meta, {grid_dim});
  grid.check_cells("inputs", inputs, true);
  grid.check.floating("inputs", inputs);
  const auto size = [&](int dim) { return weights.sym_size(dim); };
  grid.check.require(weights.dim() == 4 && is_window(size(0)) && size(1) == size(0) &&
                         size(2) == size(0) && size(3) == inputs.sym_size(2),
                     "weights", weights.sym_sizes(), "have shape (K, K, K, ", inputs.sym_size(2),
                     ") with K odd and at most ", kMaxWindow);
  grid.check.floating("weights", weights);
  grid.check_device("weights", weights);

  const at::Tensor window = contiguous_as(weights.detach(), opmath_type(inputs));
  return run_filter(grid, inputs, [&](FilterParams& params) {
    params.window = static_cast<int>(window.size(0));
    params.weights = window.const_data_ptr();
  });
}

at::Tensor gaussian_kernel(const at::Tensor& inputs, const at::Tensor& slots,
                           const at::Tensor& keys, const at::Tensor& live, const at::Tensor& meta,
                           int64_t grid_dim, int64_t size, double sigma) {
  const Grid grid("grid_gaussian_filter", slots, keys, live, meta, {grid_dim});
  grid.check_cells("inputs", inputs, true);
  grid.check.floating("inputs", inputs);
  grid.check.require(is_window(size), "size", size, "be odd and lie between 1 and ", kMaxWindow);
  check_positive(grid.check, "sigma", sigma);

  return run_filter(grid, inputs, [&](FilterParams& params) {
    const auto bins = static_cast<int>(size);
    params.window = bins;
    const auto erf_at = [&](int bin) {
      return std::erf(sigma * M_SQRT1_2 * (2 * bin - bins) / bins);
    };
    for (int bin = 0; bin < bins; ++bin) {
      params.taps[bin] = Constant::of((erf_at(bin + 1) - erf_at(bin)) / (2 * erf_at(bins)));
    }
  });
}

void gaussian_in_place_kernel(const at::Tensor& embeddings, const at::Tensor& slots,
                              const at::Tensor& keys, const at::Tensor& live,
                              const at::Tensor& meta, int64_t grid_dim, int64_t size,
                              double sigma) {
  const hash_ops::Guard guard(keys, hash_ops::Access::kWrite);
  embeddings.detach().copy_(
      gaussian_kernel(embeddings, slots, keys, live, meta, grid_dim, size, sigma));
}

}  // namespace
}  // namespace grid_ops

at::Tensor grid_convolution(const at::Tensor& inputs, const at::Tensor& weights,
                            const at::Tensor& slots, const at::Tensor& keys, const at::Tensor& live,
                            const at::Tensor& meta, int64_t grid_dim) {
  return call<grid_convolution>(inputs, weights, slots, keys, live, meta, grid_dim);
}

template <>
Implementation<grid_convolution> implementation() {
  return {.kernel = grid_ops::convolution_kernel, .skips_autograd = true};
}

at::Tensor grid_gaussian_filter(const at::Tensor& inputs, const at::Tensor& slots,
                                const at::Tensor& keys, const at::Tensor& live,
                                const at::Tensor& meta, int64_t grid_dim, int64_t size,
                                double sigma) {
  return call<grid_gaussian_filter>(inputs, slots, keys, live, meta, grid_dim, size, sigma);
}

template <>
Implementation<grid_gaussian_filter> implementation() {
  return {.kernel = grid_ops::gaussian_kernel, .skips_autograd = true};
}

void grid_gaussian_filter_(const at::Tensor& embeddings, const at::Tensor& slots,
                           const at::Tensor& keys, const at::Tensor& live, const at::Tensor& meta,
                           int64_t grid_dim, int64_t size, double sigma) {
  call<grid_gaussian_filter_>(embeddings, slots, keys, live, meta, grid_dim, size, sigma);
}

template <>
Implementation<grid_gaussian_filter_> implementation() {
  return {.kernel = grid_ops::gaussian_in_place_kernel, .skips_autograd = true};
}

}  // namespace sceneops
