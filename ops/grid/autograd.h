// The Autograd entries. First and second derivatives are complete; a third raises.

#pragma once

#include "ops/grid/grid.h"

namespace sceneops::grid_ops::autograd {

GridTrace interpolate(const at::Tensor& embeddings, const at::Tensor& x, const at::Tensor& slots,
                      const at::Tensor& keys, const at::Tensor& meta, int64_t grid_dim,
                      std::string_view interpolation, double cell_size, at::ArrayRef<double> origin,
                      bool mask_all_corners, std::array<bool, 2> keep);

TensorTriple blend(const at::Tensor& field, const at::Tensor& x, const at::Tensor& blocks,
                   const at::Tensor& grad, const std::optional<at::Tensor>& direction,
                   const std::optional<at::Tensor>& slopes, int64_t grid_dim,
                   std::string_view interpolation, double cell_size, at::ArrayRef<double> origin,
                   std::array<bool, 3> output_mask);

}  // namespace sceneops::grid_ops::autograd
