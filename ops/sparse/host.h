// What the family's host files share: checks, and the sorted index of a set of sites.

#pragma once

#include <ATen/core/Tensor.h>

#include "ops/common/torch/checks.h"
#include "ops/common/torch/launch.h"
#include "ops/common/torch/tensors.h"
#include "ops/sparse/kernels.h"

namespace sceneops::sparse_ops {

constexpr int64_t kMostRows = INT32_MAX;
constexpr int64_t kMostTaps = 1 << 20;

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

// `map` is contiguous.
inline NeighborMap map_of(const at::Tensor& map, int64_t inputs) {
  return {address<int>(map), map.size(0), map.size(1), inputs};
}

inline void run_step(const at::Tensor& near, int64_t rows, int64_t columns, const Step& step) {
  on_device(near.device(), [&](auto device) { run_step(device, rows, columns, step); });
}

// Checks a grid's sizes, and that its keys cannot overflow. `name` is what messages call it.
void check_grid(const ArgumentChecker& check, std::string_view name,
                c10::SymIntArrayRef spatial_shape, const c10::SymInt& batch_size);

// All but the sites' values.
void check_sites(const ArgumentChecker& check, const at::Tensor& sites,
                 c10::SymIntArrayRef spatial_shape, const c10::SymInt& batch_size);

Grid grid_of(c10::SymIntArrayRef spatial_shape, const c10::SymInt& batch_size);

class SortedSites {
 public:
  // Raises if a site is repeated or out of range, which waits for the device. While a CUDA graph is
  // being captured, that check is deferred. `sites` is contiguous.
  SortedSites(const ArgumentChecker& check, const at::Tensor& sites, const Grid& grid);

  SiteIndex index() const {
    return {grid_, address<int64_t>(keys_), address<int64_t>(rows_), keys_.size(0)};
  }

 private:
  Grid grid_;
  at::Tensor keys_;
  at::Tensor rows_;
};

}  // namespace sceneops::sparse_ops
