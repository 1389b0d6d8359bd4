// What the family's host files share: checks, and the step from arguments to geometry.

#pragma once

#include <ATen/core/Tensor.h>

#include "ops/common/torch/checks.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/tensors.h"
#include "ops/sparse/kernels.h"

namespace sceneops::sparse_ops {

constexpr int64_t kMostRows = INT32_MAX;
constexpr int64_t kMostTaps = 1 << 20;
constexpr int64_t kMostChannels = 1 << 20;

inline void check_row_count(const ArgumentChecker& check, std::string_view name,
                            const at::Tensor& tensor) {
  check.require(is_at_most(tensor.sym_size(0), kMostRows), name, tensor.sym_sizes(),
                "have at most ", kMostRows, " rows");
}

inline void check_map(const ArgumentChecker& check, std::string_view name, const at::Tensor& map) {
  check.require(map.dim() == 2, name, map.sym_sizes(), "have shape (rows, taps)");
  check.dtype(name, map, at::kInt);
  check_row_count(check, name, map);
  check.require(is_at_most(map.sym_size(1), kMostTaps), name, map.sym_sizes(), "have at most ",
                kMostTaps, " taps");
}

inline void check_features(const ArgumentChecker& check, const at::Tensor& features) {
  check.require(features.dim() == 2, "features", features.sym_sizes(), "have shape (N, C)");
  check.floating("features", features);
  check_row_count(check, "features", features);
}

inline void check_features_and_map(const ArgumentChecker& check, const at::Tensor& features,
                                   const at::Tensor& neighbors) {
  check_features(check, features);
  check_map(check, "neighbors", neighbors);
  check.same_device("neighbors", neighbors, "features", features);
}

inline void check_inverse(const ArgumentChecker& check, const at::Tensor& inverse,
                          const at::Tensor& features, const at::Tensor& neighbors) {
  check.shape("inverse", inverse, {features.sym_size(0), neighbors.sym_size(1)}, "an inverted map");
  check.same_dtype_and_device("inverse", inverse, "neighbors", neighbors);
}

inline void check_channels(const ArgumentChecker& check, std::string_view name,
                           c10::SymIntArrayRef weight_shape) {
  check.require(is_at_most(weight_shape.front(), kMostChannels) &&
                    is_at_most(weight_shape.back(), kMostChannels),
                name, weight_shape, "have at most ", kMostChannels, " channels on each side");
}

void check_weight(const ArgumentChecker& check, const at::Tensor& weight, const c10::SymInt& taps,
                  const c10::SymInt& in_channels);

// `map` is contiguous.
inline NeighborMap map_of(const at::Tensor& map, int64_t inputs) {
  return {address<int>(map), map.size(0), map.size(1), inputs};
}

inline void run_step(const at::Tensor& near, Rows rows, int64_t columns, const Step& step) {
  on_device(near.device(), [&](auto device) { run_step(device, rows, columns, step); });
}

// All but the sites' values.
void check_sites(const ArgumentChecker& check, const at::Tensor& sites,
                 c10::SymIntArrayRef spatial_shape, const c10::SymInt& batch_size);

// The same, for sites and their features.
void check_sparse_tensor(const ArgumentChecker& check, const at::Tensor& features,
                         const at::Tensor& sites, c10::SymIntArrayRef spatial_shape,
                         const c10::SymInt& batch_size);

Grid grid_of(c10::SymIntArrayRef spatial_shape, const c10::SymInt& batch_size);

Window submanifold_window(const ArgumentChecker& check, size_t axes, at::IntArrayRef kernel_size,
                          at::IntArrayRef dilation);

struct StridedLayer {
  Window window;
  c10::SymDimVector result_shape;
};

StridedLayer strided_layer(const ArgumentChecker& check, c10::SymIntArrayRef spatial_shape,
                           const c10::SymInt& batch_size, at::IntArrayRef kernel_size,
                           at::IntArrayRef stride, at::IntArrayRef padding,
                           at::IntArrayRef dilation);

}  // namespace sceneops::sparse_ops
