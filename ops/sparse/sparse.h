// Sparse convolution, pooling and densifying, in two and three dimensions.
//
// Sites are distinct int32 rows (N, 1 + D): the batch index, then D = 2 or 3 coordinates. A window
// has K taps, in row-major order. A neighbour map is int32 (M, K): for each row of a result and
// each tap, the input's row or -1. Any entry that is no row of the input counts as -1.

#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <tuple>

#include "../common/export.h"

namespace sceneops {

// The (N, K) map of a centred window of odd sizes, whose result lies on the same sites. Waits for
// the device, to check the sites.
SCENEOPS_API at::Tensor submanifold_neighbors(const at::Tensor& sites,
                                              c10::SymIntArrayRef spatial_shape,
                                              c10::SymInt batch_size, at::IntArrayRef kernel_size,
                                              at::IntArrayRef dilation);

// The M sites of a dense convolution's result whose windows hold an input, in ascending order, and
// their (M, K) map. Waits for the device.
SCENEOPS_API std::tuple<at::Tensor, at::Tensor> strided_neighbors(
    const at::Tensor& sites, c10::SymIntArrayRef spatial_shape, c10::SymInt batch_size,
    at::IntArrayRef kernel_size, at::IntArrayRef stride, at::IntArrayRef padding,
    at::IntArrayRef dilation);

// The (inputs, K) map of the inverse convolution. Waits for the device, to check that no input
// occurs twice in one column.
SCENEOPS_API at::Tensor invert_neighbors(const at::Tensor& neighbors, c10::SymInt inputs);

// Convolves (N, Cin) features with a (Cout, *kernel_size, Cin) weight, adds a (Cout,) bias and an
// (M, Cout) residual, and then applies ReLU if asked. The features' gradient needs the map's
// `inverse`, and builds it unless it is given.
SCENEOPS_API at::Tensor sparse_conv(const at::Tensor& features, const at::Tensor& weight,
                                    const at::Tensor& neighbors,
                                    const std::optional<at::Tensor>& bias = std::nullopt,
                                    const std::optional<at::Tensor>& residual = std::nullopt,
                                    bool relu = false,
                                    const std::optional<at::Tensor>& inverse = std::nullopt);

// The (M, C) maxima of (N, C) features over each row's neighbours, or zero if it has none.
SCENEOPS_API at::Tensor sparse_max_pool(const at::Tensor& features, const at::Tensor& neighbors);

// (batch_size, C, *spatial_shape), zero away from the sites. Waits for the device, to check them.
SCENEOPS_API at::Tensor sparse_to_dense(const at::Tensor& features, const at::Tensor& sites,
                                        c10::SymIntArrayRef spatial_shape, c10::SymInt batch_size);

// A whole backbone for inference, which a CUDA graph can capture: the last layer's result, dense,
// as a channels-last (batch_size, Cout * Z, Y, X) map. Only the rows with `mask` count.
//
// Layer i has weights[i], biases[i] and these 4 + 3 D values of `layers`: is_submanifold, input,
// residual, relu, then stride, padding and dilation. An input or a residual of 0 is `features`, one
// of i + 1 is the result of layer i, and a residual of -1 is none. docs/sparse.md explains
// `capacity`, the number of sites that each level has room for.
SCENEOPS_API at::Tensor _sparse_backbone(const at::Tensor& features, const at::Tensor& sites,
                                         const std::optional<at::Tensor>& mask,
                                         at::IntArrayRef spatial_shape, c10::SymInt batch_size,
                                         at::TensorList weights, at::TensorList biases,
                                         at::IntArrayRef layers,
                                         std::optional<int64_t> capacity = std::nullopt);

// The (Cout, K, Cin) gradient of the weight.
SCENEOPS_API at::Tensor _sparse_conv_weight_backward(const at::Tensor& grad,
                                                     const at::Tensor& features,
                                                     const at::Tensor& neighbors);

// `inverse` is the result of invert_neighbors.
SCENEOPS_API at::Tensor _sparse_max_pool_backward(const at::Tensor& grad,
                                                  const at::Tensor& features,
                                                  const at::Tensor& neighbors,
                                                  const at::Tensor& inverse);

}  // namespace sceneops
