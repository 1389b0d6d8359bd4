// The public operators, which are made of the private ones and of torch's, for any device.

#pragma once

#include "ops/grid/grid.h"

namespace sceneops::grid_ops::composed {

using Part = const at::Tensor&;

GridQuery query(const at::Tensor& x, Part slots, Part keys, Part meta, int64_t grid_dim);
GridSamples interpolate(const at::Tensor& embeddings, const at::Tensor& x, Part slots, Part keys,
                        Part meta, int64_t grid_dim, std::string_view interpolation,
                        double cell_size, at::ArrayRef<double> origin, bool mask_all_corners,
                        const std::optional<at::Tensor>& geometry);
at::Tensor blocks(const at::Tensor& points, int64_t grid_dim, at::ScalarType dtype,
                  int64_t dilation, bool bidirectional, double cell_size,
                  at::ArrayRef<double> origin, int64_t extent, at::IntArrayRef extents,
                  int64_t max_blocks);
at::Tensor cell_to_world(const at::Tensor& cells, at::ScalarType dtype, double cell_size,
                         at::ArrayRef<double> origin);

}  // namespace sceneops::grid_ops::composed
